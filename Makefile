# SPDX-License-Identifier: GPL-2.0
KDIR ?= /lib/modules/$(shell uname -r)/build

# The lab needs root for chroots and network namespaces. It loads no module here.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=NVMET_FAST_CACHE)
PYTHON := $(SUDO) python3 -B

.PHONY: modules clean lab shell test demo bench

modules clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

lab:
	$(PYTHON) -m selftests.lab build

shell:
	$(PYTHON) -m selftests.lab shell $(if $(KERNEL),--kernel $(KERNEL))

test:
	$(PYTHON) -m selftests.lab test $(ARGS)

demo:
	$(PYTHON) -m selftests.demo

bench:
	$(PYTHON) -m selftests.bench $(ARGS)
