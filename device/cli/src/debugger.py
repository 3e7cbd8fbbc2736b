"""Attaches gdb to a guest of qibemu's, and gives it the symbols of each module while that module is loaded.

It needs none of the kernel's own symbols. The loader's notifiers are exported, the layout of `struct module` is in the
debug information of any module, and a loaded module keeps the addresses of its symbols.
"""

import json
import struct
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gdb

FOLDER = Path(__file__).resolve().parent
CONNECT_SECONDS = 120
RESET_VECTOR = 0xFFF0
# With no address randomisation, the kernel's image lies below this and modules above.
MODULE_SPACE = 0xFFFFFFFFA0000000
LIVE, COMING, GOING = range(3)
# A damaged guest must not keep gdb reading.
MAX_MODULES = 4096
MAX_SYMBOLS = 1 << 18
MAX_NAME = 512

SYMBOL = struct.Struct("<IxxHQ8x")
SECTION = struct.Struct("<I12xQQQ24x")
SH_ADDR = 16
EXPORT = struct.Struct("<ii4x")


@dataclass
class Settings:
    kernel: str
    modules: dict[str, str]
    source_folders: list[str]

    @staticmethod
    def read() -> "Settings":
        return Settings(**json.loads((FOLDER / "settings.json").read_text()))


class Section(NamedTuple):
    name: int
    address: int
    offset: int
    size: int


class Elf:
    """The sections of a file, by their names. One that is not plain ELF, such as a bzImage, has none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.sections: dict[str, Section] = {}
        self.names: list[str] = []
        header = self.read(0, 64)
        if header.startswith(b"\x7fELF"):
            self.table_offset, count, index_of_names = struct.unpack("<40xQ12xHH", header)
            headers = self.read(self.table_offset, count * SECTION.size)
            table = [Section(*fields) for fields in SECTION.iter_unpack(headers)]
            names = self.read(table[index_of_names].offset, table[index_of_names].size)
            self.names = [string_at(names, section.name) for section in table]
            self.sections = dict(zip(self.names, table))

    def read(self, offset: int, size: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def contents(self, name: str) -> bytes:
        section = self.sections.get(name)
        return self.read(section.offset, section.size) if section else b""

    def copy_unplaced(self) -> str:
        """gdb places a module's sections rightly only if all start at 0, and the linker gives some an address."""
        contents = bytearray(Path(self.path).read_bytes())
        for index in range(len(self.names)):
            struct.pack_into("<Q", contents, self.table_offset + index * SECTION.size + SH_ADDR, 0)
        with tempfile.NamedTemporaryFile(dir=FOLDER, suffix=f"-{Path(self.path).name}", delete=False) as copy:
            copy.write(contents)
        return copy.name

    def exports(self) -> dict[str, int]:
        """What a vmlinux offers to modules. Each field of an entry is a distance from that field."""
        names, found = self.contents("__ksymtab_strings"), {}
        for table in ["__ksymtab", "__ksymtab_gpl"]:
            for index, (value, name) in enumerate(EXPORT.iter_unpack(self.contents(table))):
                entry = self.sections[table].address + index * EXPORT.size
                found[string_at(names, entry + 4 + name - self.sections["__ksymtab_strings"].address)] = entry + value
        return found


def string_at(strings: bytes, start: int) -> str:
    return strings[start : start + MAX_NAME].partition(b"\0")[0].decode(errors="replace")


def unique_symbols(table: bytes, strings: bytes) -> dict[str, tuple[int, int]]:
    """The index of the section and the value of each symbol that shares its name with no other."""
    symbols = [(string_at(strings, name), section, value) for name, section, value in SYMBOL.iter_unpack(table)]
    counts = Counter(name for name, _, _ in symbols)
    return {name: (section, value) for name, section, value in symbols if name and counts[name] == 1}


def quote(word: object) -> str:
    if "\n" in str(word):
        raise ValueError(f"gdb cannot take {word!r}, which has a line break")
    return '"' + str(word).replace("\\", "\\\\").replace('"', '\\"') + '"'


def run(command: str) -> None:
    gdb.execute(command, to_string=True)


def memory(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def number(address: int, size: int = 8) -> int:
    return int.from_bytes(memory(address, size), "little")


def register(name: str) -> int:
    return int(gdb.parse_and_eval(f"${name}")) % (1 << 64)


def offsets(type_name: str) -> dict[str, int]:
    return {field.name: (field.bitpos or 0) // 8 for field in gdb.lookup_type(type_name).fields() if field.name}


class Modules:
    """The guest's modules, each known by the address of its `struct module`."""

    def __init__(self) -> None:
        self.field = offsets("struct module")
        self.table_field = offsets("struct mod_kallsyms")
        # The file and the sections' addresses that gdb has for each. One with no symbols has None.
        self.known: dict[int, tuple[str, dict[str, int]] | None] = {}

    def catch_up(self, start: int) -> None:
        """Goes round the kernel's list from one of its links."""
        link = start
        for _ in range(MAX_MODULES):
            module = link - self.field["list"]
            is_new = link >= MODULE_SPACE and module not in self.known
            if is_new and number(module + self.field["state"], 4) in (LIVE, COMING):
                self.add(module)
            link = number(link)
            if link == start:
                return

    def add(self, module: int) -> None:
        self.known[module] = None
        name = string_at(memory(module + self.field["name"], 56), 0)
        path = Settings.read().modules.get(name)
        if path:
            try:
                file = Elf(path)
                sections = self.find_sections(module, file)
                self.place(module, file.copy_unplaced(), sections)
            except (OSError, ValueError, IndexError, struct.error, gdb.error) as error:
                print(f"qibemu: no symbols for {name}: {error}")

    def find_sections(self, module: int, file: Elf) -> dict[str, int]:
        """A symbol's address in the guest, less its offset in the file, is that of its section."""
        kallsyms = number(module + self.field["kallsyms"])
        count = min(number(kallsyms + self.table_field["num_symtab"], 4), MAX_SYMBOLS)
        table = memory(number(kallsyms + self.table_field["symtab"]), count * SYMBOL.size)
        strings = number(kallsyms + self.table_field["strtab"])
        last = max(name for name, _, _ in SYMBOL.iter_unpack(table))
        length = min(last, MAX_SYMBOLS * MAX_NAME)
        while length < last + MAX_NAME and number(strings + length, 1):
            length += 1
        loaded = unique_symbols(table, memory(strings, length))
        sections: dict[str, int] = {}
        for symbol, (index, offset) in unique_symbols(file.contents(".symtab"), file.contents(".strtab")).items():
            name = file.names[index] if index < len(file.names) else ""
            # The kernel has thrown away the sections that lie elsewhere, or keeps one for each CPU.
            if name and symbol in loaded and loaded[symbol][1] >= MODULE_SPACE:
                address = loaded[symbol][1] - offset
                if sections.setdefault(name, address) != address:
                    raise ValueError(f"the guest runs another build than {file.path}")
        if not sections:
            raise ValueError(f"{file.path} has none")
        return sections

    def place(self, module: int, path: str, sections: dict[str, int]) -> None:
        places = " ".join(f"-s {quote(name)} {address:#x}" for name, address in sections.items())
        run(f"add-symbol-file {quote(path)} {places}")
        self.known[module] = (path, sections)

    def on_coming(self) -> None:
        """Before the module's init, and so before any probe. The arguments are a chain, two events and the module."""
        module = register("rcx")
        if (register("esi"), register("edx")) == (COMING, GOING) and module >= MODULE_SPACE:
            self.catch_up(module + self.field["list"])

    def on_change(self) -> None:
        """The arguments are a chain, an event and the module."""
        event, module = register("esi"), register("rdx")
        placed = self.known.pop(module, None) if event == GOING else self.known.get(module)
        if placed and event in (LIVE, GOING):
            path, sections = placed
            run(f"remove-symbol-file {quote(path)}")
            if event == GOING:
                Path(path).unlink()
            else:
                # The memory of its init is about to be freed, and the next module may get it.
                self.place(module, path, {name: at for name, at in sections.items() if not name.startswith(".init")})


class Hook(gdb.Breakpoint):
    """Acts and lets the guest go on. KVM can set only a hardware breakpoint before the kernel is mapped."""

    def __init__(self, address: int, action: Callable[[], None]) -> None:
        super().__init__(f"*{address:#x}", gdb.BP_HARDWARE_BREAKPOINT, internal=True)
        self.action = action

    def stop(self) -> bool:
        self.action()
        return False


def address_of(symbol: str) -> int | None:
    try:
        return int(gdb.parse_and_eval(f"(unsigned long) &{symbol}"))
    except gdb.error:
        return None


def load_kernel(settings: Settings, kernel: Elf) -> Modules | None:
    """Returns what follows the modules, if any file says how the kernel keeps them."""
    script = Path(settings.kernel + "-gdb.py")
    if script.exists():
        run(f"add-auto-load-safe-path {script.resolve()}")
        # It looks for its helpers beside `__file__`, which stays ours while we load it.
        sys.path.insert(0, str(script.parent / "scripts/gdb"))
    files = (kernel if path == kernel.path else Elf(path) for path in [kernel.path, *settings.modules.values()])
    described = next((file for file in files if ".debug_info" in file.sections), None)
    modules = None
    if described:
        run(f"file {quote(described.path)}")
        try:
            modules = Modules()
        except gdb.error as error:
            print(f"qibemu: {error}")
    if described is not kernel:
        run(f"file {quote(kernel.path)}" if kernel.sections else "file")
    return modules


def connect() -> None:
    """QEMU may not have started yet."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return run(f"target remote {FOLDER / 'socket'}")
        except gdb.error:
            if time.monotonic() > deadline or not FOLDER.exists():
                raise
            time.sleep(0.1)


def attach() -> None:
    settings = Settings.read()
    run("set breakpoint pending on")
    run("set architecture i386:x86-64")
    for folder in filter(lambda folder: Path(folder).is_dir(), settings.source_folders):
        run(f"directory {quote(folder)}")
    kernel = Elf(settings.kernel)
    modules, exports = load_kernel(settings, kernel), kernel.exports()
    connect()

    notifiers = ["blocking_notifier_call_chain_robust", "blocking_notifier_call_chain"]
    coming, change = (exports.get(name) or address_of(name) for name in notifiers)
    if modules and coming and change:
        Hook(coming, modules.on_coming)
        Hook(change, modules.on_change)
    else:
        print("qibemu: modules get no symbols, since that needs the kernel's vmlinux and some debug information")

    if register("rip") == RESET_VECTOR:
        # From there on, ordinary breakpoints work under KVM too.
        if address_of("start_kernel"):
            run("thbreak start_kernel")
            gdb.execute("continue")
        print("qibemu: set breakpoints, then continue. One in a module waits until that module loads")
    elif modules and (head := address_of("modules")):
        modules.catch_up(head)
    elif modules:
        print("qibemu: without the kernel's symbols, loaded modules get theirs only when the next module loads")


attach()
