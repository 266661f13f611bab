"""Debian's kernel under QEMU, as a KVM host that ssh reaches through a virtual serial port.

Run as a program, this file is ssh's ProxyCommand: it relays between ssh and that port.
"""

import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

_CONNECTIONS = 8
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
modprobe -a virtio_pci virtio_console
modprobe kvm halt_poll_ns=0 lapic_timer_advance_ns=0
modprobe kvm_amd
# A port has no hang-up that sshd could rely on, so each serves one connection.
for port in $(seq {ports}); do
    until [ -e /dev/vport0p$port ]; do sleep 0.1; done
    /usr/sbin/sshd -i -f /etc/sshd_config <>/dev/vport0p$port >&0 &
done
echo host-is-ready
wait
"""
_FILES = {
    "etc/passwd": "root::0:0::/:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\n",
    "etc/sshd_config": "HostKey /etc/key\nAuthorizedKeysFile /etc/key.pub\nStrictModes no\n"
    "LoginGraceTime 0\n",
}


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _copy_module(name, modules, target):
    source = next(p for p in modules if p.stem.replace("-", "_") == name.replace("-", "_"))
    _copy(source, target / source.name)
    for needed in re.findall(r"[\w-]+", _output("/sbin/modinfo", "-F", "depends", source)):
        _copy_module(needed, modules, target)


def _ramdisk(folder, release):
    root = folder / "root"
    for name in ("proc", "sys", "dev", "tmp", "etc", "run/sshd"):
        (root / name).mkdir(parents=True)
    libraries = re.findall(r"(/\S+) \(", _output("ldd", "/usr/sbin/sshd"))
    for path in ("/bin/busybox", "/usr/sbin/sshd", *libraries):
        _copy(path, root / path.lstrip("/"))
    modules = list(release.rglob("*.ko"))
    for name in ("virtio_pci", "virtio_console", "kvm_amd"):
        _copy_module(name, modules, root / "lib" / "modules" / release.name)
    _output("/sbin/depmod", "-b", root, release.name)
    for name, text in (_FILES | {"init": _INIT.format(ports=_CONNECTIONS)}).items():
        (root / name).write_text(text)
    (root / "init").chmod(0o755)
    # One throw-away key serves as the host's and as the user's.
    _output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", root / "etc" / "key")
    pack = "find . | cpio --quiet -o -H newc -R 0:0 > ../ramdisk"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    return folder / "ramdisk", root / "etc" / "key"


@contextmanager
def kvm_host(folder, *arguments, boot=""):
    """Yield the ssh configuration under which the host is called "kvm-host"."""
    from hardware.emulators import PATIENCE_SECONDS, qemu, unpacked

    ramdisk, key = _ramdisk(folder, unpacked("linux/lib/modules/*"))
    port, known, config = folder / "port", folder / "known_hosts", folder / "ssh_config"
    known.write_text(f"kvm-host {key.with_suffix('.pub').read_text()}")
    config.write_text(
        f"User root\nIdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\n"
        f"ProxyCommand {sys.executable} {__file__} {port}\nConnectTimeout {PATIENCE_SECONDS}\n"
    )
    machine = ["-cpu", "max", "-m", "512", "-kernel", unpacked("linux/boot/vmlinuz-*")]
    machine += ["-initrd", ramdisk, "-append", f"console=ttyS0 quiet panic=-1 tsc=reliable {boot}"]
    machine += ["-device", "virtio-serial-pci"]
    for number in range(_CONNECTIONS):
        machine += ["-chardev", f"socket,id=ssh{number},path={port}{number},server=on,wait=off"]
        machine += ["-device", f"virtserialport,chardev=ssh{number}"]
    with qemu(folder, "x86_64", *machine, *arguments, console="null") as emulator:
        emulator.await_text("host-is-ready")
        yield config


def _relay(prefix):
    path = min(prefix.parent.glob(f"{prefix.name}[0-9]"))
    with socket.socket(socket.AF_UNIX) as port, selectors.DefaultSelector() as selector:
        port.connect(str(path))
        path.unlink()
        selector.register(0, selectors.EVENT_READ, port.sendall)
        selector.register(port, selectors.EVENT_READ, lambda content: os.write(1, content))
        while True:
            for key, _ in selector.select():
                if not (content := os.read(key.fd, 4096)):
                    return
                key.data(content)


if __name__ == "__main__":
    _relay(Path(sys.argv[1]))
