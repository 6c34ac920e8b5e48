"""Hardware that is not here: a tree in the place of /sys and /dev, and stand-ins for the vendors' libraries."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tanada as td

GB = 10**9
MASKS = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "DML_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if not (shutil.which("cc") and sys.platform == "linux"):
        pytest.skip("needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    for source, name in {"nvml": "libnvidia-ml.so.1", "directx": "dxgi.dll", "level_zero": "libze_loader.so.1"}.items():
        file = Path(__file__).parent / f"stand_ins/{source}.c"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / name, file], check=True)
    return folder


class Hardware:
    """Only new processes load the stand-ins, so drive Tanada through `project`."""

    def __init__(self, root, libraries):
        self.root, self._libraries = root, libraries
        self._nvidia, self._amd_nodes = [], 0

    def write(self, name, text=""):
        (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(text))
        return file

    def device_file(self, name):
        (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.symlink_to(os.devnull)

    def pci(self, address, hardware, driver=None, render=None):
        folder = f"sys/bus/pci/devices/{address}"
        for name, value in zip(("class", "vendor", "device"), ("030000", *hardware.split(":")), strict=True):
            self.write(f"{folder}/{name}", f"0x{value}\n")
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
        if render:
            (self.root / folder / f"drm/renderD{render}").mkdir(parents=True)
            self.device_file(f"dev/dri/renderD{render}")

    def nvml(self, status=0, driver="580.95.05"):
        self.write("nvml", "\n".join([f"{status} {driver}", *self._nvidia, ""]))

    def nvidia(self, name="NVIDIA TITAN Xp", capability="6.1", memory=12 * GB, driver="580.95.05", slices=-1, busy=37):
        bus = len(self._nvidia) + 1
        uuid = f"GPU-{bus}{bus}aa-{bus}"
        self._nvidia.append(f"{uuid} {capability} {bus} 1b02 {busy} {slices} {memory} {GB} {name}")
        self._nvidia += [f"MIG-{bus}-{n} 0.0 0 0 -1 -1 {GB * 10} 0 {name} MIG 1g.10gb" for n in range(slices)]
        self.pci(f"0000:{bus:02x}:00.0", "10de:1b02", "nvidia")
        self.nvml(driver=driver)
        return uuid

    def amd(self, version=100300, unique_id=0, product=0x73BF, memory=16 * GB):
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{nodes}/0/properties", "cpu_cores_count 12\nsimd_count 0\n")
        number, self._amd_nodes = self._amd_nodes, self._amd_nodes + 1
        node, render, bus = f"{nodes}/{9 + number}", 128 + number, 0x40 + number  # 9 and 10 sort wrongly as text
        keys = {"simd_count": 160, "gfx_target_version": version, "vendor_id": 4098, "device_id": product}
        keys |= {"location_id": bus * 256, "domain": 0, "drm_render_minor": render, "unique_id": unique_id}
        self.write(f"{node}/properties", "".join(f"{key} {value}\n" for key, value in keys.items()))
        self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {memory}\n")
        for name, value in {"gpu_busy_percent": 80, "mem_info_vram_used": 2 * GB, "revision": "0xc0"}.items():
            self.write(f"sys/class/drm/renderD{render}/device/{name}", f"{value}\n")
        self.write(
            "usr/share/libdrm/amdgpu.ids", "73BF,\tC1,\tAMD Radeon RX 6800 XT\n73BF,\tC0,\tAMD Radeon RX 6900 XT\n"
        )
        self.write("proc/sys/kernel/osrelease", "6.12.0\n")
        self.device_file("dev/kfd")
        self.pci(f"0000:{bus:02x}:00.0", f"1002:{product:04x}", "amdgpu", render)

    def intel(self):
        self.write("level_zero")
        self.pci("0000:00:02.0", "8086:4680", "i915", 140)
        self.pci("0000:03:00.0", "8086:56a0", "xe", 141)

    def wsl(self, *adapters):
        """Each is a name, its PCI ids and its memory. The integrated ones have less than 1 GB."""
        rows = [
            f"{70 + n} {ids} {size} {size // 4} 1 {int(size < GB)} {name}"
            for n, (name, ids, size) in enumerate(adapters)
        ]
        self.write("directx", "\n".join([*rows, "99 1414:008c 0 0 0 0 Microsoft Basic Render Driver", ""]))
        shutil.copy(self._libraries / "dxgi.dll", self.write("usr/lib/wsl/lib/libdxcore.so"))
        self.device_file("dev/dxg")


@pytest.fixture
def hardware(tmp_path_factory, libraries, monkeypatch):
    root = tmp_path_factory.mktemp("root")
    for name in (*MASKS, "TANADA_GPU_VENDOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TANADA_SYSTEM_ROOT", str(root))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, [str(libraries), os.getenv("LD_LIBRARY_PATH")])))
    return Hardware(root, libraries)


@pytest.fixture
def as_nobody(project, tmp_path_factory):
    """Options that start a process as another user, with a store of that user's own."""
    if os.name != "posix" or os.getuid():
        pytest.skip("only root can act as another user")
    base = tmp_path_factory.getbasetemp()
    for folder in [*base.iterdir(), base, *[each for each in base.parents if each.name.startswith("pytest")]]:
        folder.chmod(0o755)
    (home := tmp_path_factory.mktemp("nobody")).chmod(0o777)

    def options():
        path = [
            *filter(None, [os.getenv("PYTHONPATH")]),
            sysconfig.get_path("purelib"),
            str(Path(td.__file__).parents[1]),
        ]
        own = {"TANADA_HOME": str(home / "home"), "TMPDIR": str(home), "HOME": str(home), "PYTHONPATH": ":".join(path)}
        return {"python": python, "user": 65534, "group": 65534, "extra_groups": [], "env": os.environ | own}

    # Ours may be in root's home folder.
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):  # noqa: B007
        with contextlib.suppress(OSError):
            if project.start("queue", **options()).wait() == 0:
                return options
    pytest.skip("another user cannot run this installation")
