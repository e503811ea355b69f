# SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause)
---
name: blkfast
protocol: genetlink-c
uapi-header: blkfast.h

doc: |
  Statistics and events of the pollers, connections and volumes of blkfast and
  its front ends. Everything needs CAP_NET_ADMIN. An object that exists
  throughout a dump appears in it exactly once. Counters start with their
  object, and are read without stopping I/O.

definitions:
  -
    name: batch-buckets
    type: const
    value: 10
  -
    name: latency-buckets
    type: const
    value: 26
  -
    name: connection-state
    type: enum
    name-prefix: blkfast-connection-
    entries:
      -
        name: connecting
        doc: Accepted, and not admitted yet.
      -
        name: live
        doc: Admitted, and taking commands.
      -
        name: draining
        doc: Closed, and waiting for requests that the backend still has.
  -
    name: send-mode
    type: enum
    name-prefix: blkfast-send-
    entries:
      -
        name: zero-copy
        doc: Packets refer to whole buffers, which is the cheapest.
      -
        name: splice
        doc: Packets refer to single pages, or kTLS encrypts from them.
      -
        name: copy
        doc: Data is copied, because the host is at its limit for buffers.
  -
    name: volume-state
    type: enum
    name-prefix: blkfast-volume-
    entries:
      -
        name: offline
        doc: Hosts know it, but it has no disk open. Their I/O waits.
      -
        name: serving
        doc: Its disk is open, and requests go to it.
      -
        name: paused
        doc: New requests are held while a setting changes.
      -
        name: draining
        doc: Hosts have lost it, and its backend still has requests.
  -
    name: volume-mode
    type: enum
    name-prefix: blkfast-mode-
    entries:
      -
        name: polled
        doc: A block device whose completions are polled.
      -
        name: interrupt
        doc: A block device that completes by interrupt.
      -
        name: worker
        doc: A block device that may block, so a worker submits to it.
      -
        name: file
        doc: A file.
      -
        name: 'null'
        doc: No backend. Reads return zeros and writes are dropped.
  -
    name: event-type
    type: enum
    name-prefix: blkfast-event-
    entries:
      -
        name: connect
        doc: A host created a controller, or a VM attached to an endpoint.
      -
        name: disconnect
        doc: A controller ended, or a VM detached.
      -
        name: refusal
        doc: A configfs change, a connection or a Connect was refused.
  -
    name: resv-type
    type: enum
    name-prefix: blkfast-resv-
    entries:
      -
        name: none
        doc: There is no reservation.
      -
        name: write-exclusive
        doc: Only the holder may write.
      -
        name: exclusive-access
        doc: Only the holder may read and write.
      -
        name: write-exclusive-registrants-only
        doc: Only registrants may write.
      -
        name: exclusive-access-registrants-only
        doc: Only registrants may read and write.
      -
        name: write-exclusive-all-registrants
        doc: Only registrants may write, and each is a holder.
      -
        name: exclusive-access-all-registrants
        doc: Only registrants may read and write, and each is a holder.
      -
        name: volatile
        doc: A VM has the disk to itself by SCSI's RESERVE, until a reset.

attribute-sets:
  -
    name: poller
    attributes:
      -
        name: pad
        type: pad
      -
        name: cpu
        type: u32
        doc: The CPU that it runs on.
      -
        name: pid
        type: u32
        doc: Its kernel thread.
      -
        name: sources
        value: 5
        type: u32
        doc: Queues that it serves.
      -
        name: busy-ns
        type: u64
        doc: Time spent working.
      -
        name: spin-ns
        type: u64
        doc: Time spent awake, looking for work.
      -
        name: sleep-ns
        type: u64
        doc: Time spent asleep.
      -
        name: sleeps
        type: u64
        doc: Times that it went to sleep.
      -
        name: requests
        type: u64
        doc: Requests finished.
      -
        name: batches
        type: binary
        sub-type: u64
        doc: |
          batch-buckets counters. Bucket i counts the passes that finished 2^i
          to 2^(i+1) - 1 requests; the last one, larger passes too.
      -
        name: nic-polls
        type: u64
        doc: Times that it polled a NIC queue while it was spinning.
      -
        name: moves-in
        type: u64
        doc: Queues that have moved to it from another poller.
      -
        name: moves-out
        type: u64
        doc: Queues that have moved from it to another poller.
  -
    name: connection
    attributes:
      -
        name: pad
        type: pad
      -
        name: id
        type: u32
        doc: Unique among present connections.
      -
        name: poller
        type: u32
        doc: The cpu of its poller.
      -
        name: transport
        type: string
        doc: One of "tcp", "rdma", "vhost-scsi" and "vhost-blk".
      -
        name: state
        type: u32
        enum: connection-state
      -
        name: address
        type: string
        doc: The peer's address, with its port. For a virtqueue it is "pid N".
      -
        name: port
        type: u32
        doc: The id of the port that accepted it, or 0 for a virtqueue.
      -
        name: host
        type: string
        doc: |
          The host's NQN, as the host gave it, or the name of the process that
          holds a virtqueue. Present once admitted.
      -
        name: target
        type: string
        doc: The subsystem's NQN, or the VM's endpoint. Present once admitted.
      -
        name: controller
        type: u32
        doc: The id of the controller or vhost device. Present once admitted.
      -
        name: queue
        type: u32
        doc: |
          The queue id, where 0 is the admin queue, or the virtqueue's index.
          Present once admitted.
      -
        name: depth
        type: u32
        doc: The queue's size. Present once admitted.
      -
        name: in-flight
        type: u32
        doc: Commands received and not answered.
      -
        name: oldest-ns
        type: u64
        doc: The age of the oldest of them; 0 when there is none.
      -
        name: buffer-bytes
        type: u64
        doc: Memory that the connection holds for data.
      -
        name: tls
        type: flag
        doc: Its TLS handshake has succeeded.
      -
        name: authenticated
        type: flag
        doc: The host has proved its DH-HMAC-CHAP key on this connection.
      -
        name: send-mode
        type: u32
        enum: send-mode
        doc: How it sends data now. Only admitted TCP connections have it.
      -
        name: reads
        type: u64
        doc: |
          Reads that have succeeded on all of the controller's queues,
          including those that have closed. Only an NVMe admin queue has this
          and the three attributes after it.
      -
        name: read-bytes
        type: u64
      -
        name: writes
        type: u64
      -
        name: write-bytes
        type: u64
      -
        name: pinned-cpu
        type: u32
        doc: The CPU that it is pinned to, if it is.
      -
        name: moves
        type: u64
        doc: Times that it has moved to another poller.
  -
    name: volume
    attributes:
      -
        name: pad
        type: pad
      -
        name: id
        type: u32
        doc: Unique among present volumes.
      -
        name: frontend
        type: string
        doc: One of "nvme", "scsi" and "blk".
      -
        name: target
        type: string
        doc: The subsystem's NQN, the WWPN or the blk device's name.
      -
        name: unit
        type: u32
        doc: The namespace id or the LUN; 0 for a blk device.
      -
        name: path
        type: string
        doc: device_path, as configured.
      -
        name: mode
        type: u32
        enum: volume-mode
      -
        name: size
        type: u64
        doc: In bytes.
      -
        name: block-size
        type: u32
        doc: In bytes.
      -
        name: reads
        type: u64
      -
        name: read-bytes
        type: u64
      -
        name: writes
        type: u64
      -
        name: write-bytes
        type: u64
      -
        name: flushes
        type: u64
      -
        name: discards
        type: u64
      -
        name: zeroes
        type: u64
        doc: Requests to write zeroes.
      -
        name: errors
        type: u64
        doc: Requests that failed.
      -
        name: in-flight
        type: u32
        doc: Requests started and not finished.
      -
        name: latency
        type: binary
        sub-type: u64
        doc: |
          latency-buckets counters. Bucket i counts the requests that are in
          no lower one and took under 2^(10+i) ns; the last one, the rest.
          Present while latency_histograms is on.
      -
        name: latency-sum-ns
        type: u64
        doc: The time that those requests took. Present with latency.
      -
        name: qos
        type: string
        doc: Its QoS group. Present if it has one.
      -
        name: throttled
        type: u64
        doc: Requests that waited for the group. Present with qos.
      -
        name: throttled-ns
        type: u64
        doc: The time that they waited, summed. Present with qos.
      -
        name: state
        type: u32
        enum: volume-state
      -
        name: backend
        type: string
        doc: |
          What it has open: "block MAJOR:MINOR", "file MAJOR:MINOR INODE" or
          "null". Absent, as the mode is, until it has a disk.
      -
        name: offset
        type: u64
        doc: Where a slice starts in its backend, in bytes; otherwise 0.
      -
        name: resv-type
        type: u32
        enum: resv-type
        doc: |
          The reservation of its disk. This and the other resv attributes are
          present while the disk has a registrant or a reservation.
      -
        name: resv-holder
        type: string
        doc: The holder's NQN or WWPN. Present if there is a single holder.
      -
        name: resv-registrants
        type: u32
      -
        name: resv-generation
        type: u32
      -
        name: resv-persistent
        type: flag
        doc: The initiators want the state to outlast a loss of power.
      -
        name: deleted
        type: flag
        doc: The file or device node that it has open has been deleted.
  -
    name: qos
    attributes:
      -
        name: pad
        type: pad
      -
        name: name
        type: string
      -
        name: iops
        type: u64
        doc: The limit on requests a second, or 0 for none.
      -
        name: read-bps
        type: u64
        doc: The limit on bytes read a second, or 0 for none.
      -
        name: write-bps
        type: u64
        doc: The limit on bytes written a second, or 0 for none.
      -
        name: volumes
        type: u32
        doc: Enabled volumes in the group.
      -
        name: requests
        type: u64
        doc: Requests that it has let through.
      -
        name: throttled
        type: u64
        doc: Requests that waited.
      -
        name: throttled-ns
        type: u64
        doc: The time that they waited, summed.
      -
        name: waiting
        type: u32
        doc: Requests that wait now.
  -
    name: event
    attributes:
      -
        name: type
        type: u32
        enum: event-type
      -
        name: object
        type: string
        doc: Its path below the front end's configfs directory.
      -
        name: reason
        type: string
        doc: The cause, for people. The wording may change.
      -
        name: host
        type: string
        doc: The host's NQN, as the host gave it. Optional.
      -
        name: address
        type: string
        doc: The host's address, with its port. Optional.
      -
        name: pid
        type: u32
        doc: The process whose configfs change was refused. Optional.
  -
    name: registrant
    attributes:
      -
        name: pad
        type: pad
      -
        name: volume
        type: u32
        doc: The id of a volume on the disk.
      -
        name: frontend
        type: string
        doc: Through which it registered, "nvme" or "scsi".
      -
        name: name
        type: string
        doc: The host's NQN, or the WWPN of the VM's SCSI target.
      -
        name: id
        type: binary
        doc: The 16 bytes that NVMe's report shows as its host identifier.
      -
        name: key
        type: u64
      -
        name: holder
        type: flag
  -
    name: totals
    attributes:
      -
        name: pad
        type: pad
      -
        name: connects
        type: u64
      -
        name: disconnects
        type: u64
      -
        name: refusals
        type: u64
        doc: Those of hosts and VMs, without refused configfs changes.

operations:
  list:
    -
      name: poller-get
      doc: List the pollers.
      attribute-set: poller
      flags: [admin-perm]
      dump:
        reply:
          attributes:
            - cpu
            - pid
            - sources
            - busy-ns
            - spin-ns
            - sleep-ns
            - sleeps
            - requests
            - batches
            - nic-polls
            - moves-in
            - moves-out
    -
      name: connection-get
      doc: List the connections, one for each queue.
      attribute-set: connection
      flags: [admin-perm]
      dump:
        reply:
          attributes:
            - id
            - poller
            - transport
            - state
            - address
            - port
            - host
            - target
            - controller
            - queue
            - depth
            - in-flight
            - oldest-ns
            - buffer-bytes
            - tls
            - authenticated
            - send-mode
            - reads
            - read-bytes
            - writes
            - write-bytes
            - pinned-cpu
            - moves
    -
      name: volume-get
      doc: |
        List the volumes, one for each namespace, LUN and blk device that is
        enabled, offline or draining.
      attribute-set: volume
      flags: [admin-perm]
      dump:
        pre: blkfast-nl-volume-get-start
        reply:
          attributes:
            - id
            - frontend
            - target
            - unit
            - path
            - mode
            - size
            - block-size
            - reads
            - read-bytes
            - writes
            - write-bytes
            - flushes
            - discards
            - zeroes
            - errors
            - in-flight
            - latency
            - latency-sum-ns
            - qos
            - throttled
            - throttled-ns
            - state
            - backend
            - offset
            - resv-type
            - resv-holder
            - resv-registrants
            - resv-generation
            - resv-persistent
            - deleted
    -
      name: event-ntf
      doc: |
        Something happened. A refused configfs change is sent before its
        system call returns.
      attribute-set: event
      mcgrp: events
      event:
        attributes:
          - type
          - object
          - reason
          - host
          - address
          - pid
    -
      name: qos-get
      doc: List the QoS groups.
      attribute-set: qos
      flags: [admin-perm]
      dump:
        reply:
          attributes:
            - name
            - iops
            - read-bps
            - write-bps
            - volumes
            - requests
            - throttled
            - throttled-ns
            - waiting
    -
      name: registrant-get
      doc: |
        List the registrants of each volume's disk. If a registrant leaves
        during the dump, another of that disk may be missed.
      attribute-set: registrant
      flags: [admin-perm]
      dump:
        reply:
          attributes:
            - volume
            - frontend
            - name
            - id
            - key
            - holder
    -
      name: totals-get
      doc: Count the events since the module was loaded, in one message.
      attribute-set: totals
      flags: [admin-perm]
      dump:
        reply:
          attributes:
            - connects
            - disconnects
            - refusals

mcast-groups:
  list:
    -
      name: events
      flags: [admin-perm]
