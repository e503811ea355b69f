// SPDX-License-Identifier: GPL-2.0
/* /dev/nvmet-fast-handover. Closing it resumes whatever has not been saved. */
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/nsproxy.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "handover.h"

#define PAUSE_RECHECK_US	1000

static int handover_open(struct inode *inode, struct file *file)
{
	struct nvf_port *port;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	guard(mutex)(&nvf_config_lock);
	if (nvf_handing_over)
		return -EBUSY;
	/* The caller would set such a port up again in its own namespace. */
	list_for_each_entry(port, &nvf_listening_ports, listening_node)
		if (port->net != current->nsproxy->net_ns)
			return -EXDEV;
	nvf_handing_over = true;
	return 0;
}

static int handover_release(struct inode *inode, struct file *file)
{
	guard(mutex)(&nvf_config_lock);
	nvf_resume_queues();
	nvf_handing_over = false;
	return 0;
}

static long handover_pause(struct nvmet_fast_pause __user *arg)
{
	struct nvmet_fast_pause pause;
	unsigned long deadline;
	unsigned int nr_busy;

	if (copy_from_user(&pause, arg, sizeof(pause)))
		return -EFAULT;
	if (pause.flags & ~NVMET_FAST_PAUSE_ADMIN)
		return -EINVAL;
	deadline = jiffies + msecs_to_jiffies(pause.timeout_ms);
	for (;;) {
		scoped_guard(mutex, &nvf_config_lock)
			nr_busy = nvf_pause_queues(pause.flags & NVMET_FAST_PAUSE_ADMIN);
		if (!nr_busy || time_after_eq(jiffies, deadline))
			return nr_busy;
		if (signal_pending(current))
			return -ERESTARTSYS;
		fsleep(PAUSE_RECHECK_US);
	}
}

static int save(const struct nvmet_fast_controller *wanted, struct nvf_handover *out)
{
	struct nvf_subsys *subsys;
	struct nvf_ctrl *ctrl;

	guard(mutex)(&nvf_config_lock);
	subsys = nvf_subsys_find(wanted->subsysnqn);
	ctrl = subsys ? xa_load(&subsys->ctrls, wanted->id) : NULL;
	return ctrl ? nvf_ctrl_save(ctrl, out) : -ENOENT;
}

/* After a failure here the sockets close, and the host reconnects. */
static int install_files(struct nvmet_fast_controller *result, struct nvf_handover *out,
			 void __user *arg)
{
	int ret = 0;

	for (result->nr_sockets = 0; result->nr_sockets < out->nr_files; result->nr_sockets++) {
		ret = get_unused_fd_flags(O_CLOEXEC);
		if (ret < 0)
			break;
		result->sockets[result->nr_sockets] = ret;
	}
	if (ret >= 0 && (copy_to_user(u64_to_user_ptr(result->state), out->state, out->used) ||
			 copy_to_user(arg, result, sizeof(*result))))
		ret = -EFAULT;
	for (unsigned int i = 0; i < result->nr_sockets; i++) {
		if (ret < 0)
			put_unused_fd(result->sockets[i]);
		else
			fd_install(result->sockets[i], get_file(out->files[i]));
	}
	return min(ret, 0);
}

static int handover_save(struct nvmet_fast_controller *wanted, struct nvf_handover *out,
			 struct nvmet_fast_controller __user *arg)
{
	int ret;

	if (!memchr(wanted->subsysnqn, 0, sizeof(wanted->subsysnqn)))
		return -EINVAL;
	out->state = kvzalloc(max(out->size, sizeof(struct saved_ctrl)), GFP_KERNEL);
	if (!out->state)
		return -ENOMEM;
	ret = save(wanted, out);
	wanted->state_size = out->used;
	return ret ?: install_files(wanted, out, arg);
}

static int handover_restore(const struct nvmet_fast_controller *given, struct nvf_handover *in)
{
	void *state;

	if (given->nr_sockets > NVMET_FAST_MAX_SOCKETS)
		return -EINVAL;
	for (; in->nr_files < given->nr_sockets; in->nr_files++) {
		in->files[in->nr_files] = fget(given->sockets[in->nr_files]);
		if (!in->files[in->nr_files])
			return -EBADF;
	}
	state = vmemdup_user(u64_to_user_ptr(given->state), in->size);
	if (IS_ERR(state))
		return PTR_ERR(state);
	in->state = state;
	guard(mutex)(&nvf_config_lock);
	return nvf_ctrl_restore(in);
}

static long handover_controller(unsigned int cmd, struct nvmet_fast_controller __user *arg)
{
	struct nvmet_fast_controller *ctrl __free(kfree) = memdup_user(arg, sizeof(*ctrl));
	struct nvf_handover *handover __free(kfree) = kzalloc(sizeof(*handover), GFP_KERNEL);
	int ret;

	if (IS_ERR(ctrl))
		return PTR_ERR(ctrl);
	if (!handover)
		return -ENOMEM;
	if (ctrl->state_size > NVMET_FAST_MAX_STATE_SIZE)
		return -E2BIG;
	handover->size = ctrl->state_size;
	ret = cmd == NVMET_FAST_SAVE ? handover_save(ctrl, handover, arg) :
				       handover_restore(ctrl, handover);
	while (handover->nr_files)
		fput(handover->files[--handover->nr_files]);
	kvfree(handover->state);
	return ret;
}

static long handover_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	switch (cmd) {
	case NVMET_FAST_PAUSE:
		return handover_pause((void __user *)arg);
	case NVMET_FAST_SAVE:
	case NVMET_FAST_RESTORE:
		return handover_controller(cmd, (void __user *)arg);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations handover_fops = {
	.owner		= THIS_MODULE,
	.open		= handover_open,
	.release	= handover_release,
	.unlocked_ioctl	= handover_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};

static struct miscdevice handover_device = {
	.name	= "nvmet-fast-handover",
	.minor	= MISC_DYNAMIC_MINOR,
	.fops	= &handover_fops,
	.mode	= 0600,
};

int __init nvf_handover_init(void)
{
	return misc_register(&handover_device);
}

void nvf_handover_exit(void)
{
	misc_deregister(&handover_device);
}
