<!--
  A libvirt guest with one qibemu adapter, served by qibemu.service. Set the disk's path, and the
  emulator's if your QEMU of version 10.1.1 or later is elsewhere. On a host without KVM, set type='qemu'.
  For a domain of your own, take the two marked elements.
-->
<domain type='kvm'>
  <name>qibemu-node1</name>
  <memory unit='GiB'>2</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/var/lib/libvirt/images/node1.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <console type='pty'/>
  </devices>

  <!-- For qibemu: the server reaches guest RAM by mapping it. -->
  <memoryBacking>
    <source type='memfd'/>
    <access mode='shared'/>
  </memoryBacking>
  <!-- For qibemu: the adapter, behind a root port. -->
  <qemu:commandline xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
    <qemu:arg value='-device'/>
    <qemu:arg value='pcie-root-port,id=qibemu-port1,bus=pcie.0,addr=0x10,chassis=200,x-speed=5,x-width=8'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='{"bus":"qibemu-port1","driver":"vfio-user-pci","id":"qibemu-hca1","socket":{"path":"/run/qibemu/node1.sock","type":"unix"}}'/>
    <!-- This hidden device makes QEMU refuse to migrate or save the guest, which would lose the adapter. -->
    <qemu:arg value='-object'/>
    <qemu:arg value='memory-backend-ram,id=qibemu-no-migration,size=4K'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='ivshmem-plain,memdev=qibemu-no-migration,master=off,bus=pcie.0,addr=0x18.1'/>
  </qemu:commandline>
</domain>
