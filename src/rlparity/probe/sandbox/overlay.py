"""The user's files as a script sees them: its own changes, in a scratch folder, laid over the real ones."""

import contextlib
import errno
import os
import pathlib
import posix
import shutil
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

MOST_LINKS = 40  # as in Linux
Original = Callable[..., Any]
_readlink, _listdir, _getcwd = posix.readlink, posix.listdir, posix.getcwd


class Overlay:
    """A file's *name* is its absolute path without links. Its *copy* has that path in the scratch folder.

    Each method that takes an `original` stands in for file functions of one kind.
    """

    def __init__(self, scratch: str) -> None:
        self._scratch, self._root = f"{scratch}/", f"{scratch}/files"
        self._hidden: set[str] = set()  # of these, and of all below them, only the copy counts
        self._thread = threading.local()  # `direct` is set while the overlay itself uses the file functions
        self.written: set[str] = set()

    def keep(self) -> dict[str, Any]:
        """Copies what the script has written so far, temporary files too, for another to start from."""
        folder = f"{self._scratch}kept"
        with self._directly():
            _copy_written(self._scratch, folder)
        return {"folder": folder, "hidden": sorted(self._hidden), "written": sorted(self.written)}

    def restore(self, kept: dict[str, Any]) -> None:
        _copy_written(kept["folder"], self._scratch)
        self._hidden, self.written = set(kept["hidden"]), set(kept["written"])

    def to_read(self, path: Any, follows: bool = True, dir_fd: int | None = None) -> Any:
        """Returns the path at which a reader finds what the script would find at `path`."""
        if not self.written or not self._is_path(path):
            return path
        name, is_direct = self._name(path, follows, dir_fd)
        place = self._place(name)
        return path if is_direct and place == name else _like(path, place)

    def to_write(self, path: Any, keeps: bool = True, follows: bool = True, dir_fd: int | None = None) -> Any:
        """Returns the path at which a writer harms nothing. It holds what `path` does, if it `keeps` that."""
        if not self._is_path(path):
            return path
        name, is_direct = self._name(path, follows, dir_fd)
        if self._is_open(name):
            return path if is_direct else _like(path, name)
        with self._directly():
            copy = self._prepare(name)
            if keeps and not self._is_hidden(name):
                self._copy_missing(name, copy)
            if keeps or not os.path.isdir(name):
                self._hidden.add(name)
        return _like(path, copy)

    def for_mode(self, path: Any, mode: str) -> Any:
        return self.to_write(path, "w" not in mode) if set(mode) & set("wax+") else self.to_read(path)

    def opening(self, original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        # An opener gets the name as it was given, and calls `os.open`.
        return original(file if kwargs.get("opener") else self.for_mode(file, mode), mode, *args, **kwargs)

    def opening_descriptor(self, original: Original, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        follows, dir_fd = not flags & os.O_NOFOLLOW, kwargs.get("dir_fd")
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
            is_replaced = flags & os.O_TRUNC and not flags & os.O_EXCL
            keeps = not (is_replaced or (self._is_path(path) and os.path.isdir(path)))  # as for O_TMPFILE
            return original(self.to_write(path, keeps, follows, dir_fd), flags, *args, **kwargs)
        return original(self.to_read(path, follows, dir_fd), flags, *args, **kwargs)

    def reading(self, original: Original, path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        return original(self.to_read(path, _follows(original, kwargs), kwargs.get("dir_fd")), *args, **kwargs)

    def changing(self, original: Original, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Changes a file's size, times, owner or permissions. A folder is not copied for that."""
        if isinstance(path, int):
            with contextlib.suppress(OSError):  # without /proc, a descriptor has no name
                name = _readlink(f"/proc/self/fd/{path}")
                if name.startswith("/") and not self._is_open(name):
                    return getattr(os, original.__name__.removeprefix("f"))(name, *args, **kwargs)
            return original(path, *args, **kwargs)
        follows, dir_fd = _follows(original, kwargs), kwargs.get("dir_fd")
        is_folder = self._is_path(path) and stat.S_ISDIR(
            os.stat(path, dir_fd=dir_fd, follow_symlinks=follows).st_mode
        )
        copy = self.to_write(path, not is_folder, follows, dir_fd)
        if is_folder:
            with self._directly():
                os.makedirs(copy, exist_ok=True)
        return original(copy, *args, **kwargs)

    def making(self, original: Original, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._new(path, kwargs.get("dir_fd")), *args, **kwargs)

    def linking(self, original: Original, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        """A symbolic link holds what it was given, and `_name` follows it from where it seems to lie."""
        return original(src, self._new(dst, kwargs.get("dir_fd")), *args, **kwargs)

    def moving(self, original: Original, src: Any, dst: Any, **kwargs: Any) -> Any:
        source = self.to_write(src, follows=False, dir_fd=kwargs.get("src_dir_fd"))
        return original(source, self.to_write(dst, False, False, kwargs.get("dst_dir_fd")), **kwargs)

    def deleting(self, original: Original, path: Any, *args: Any, **kwargs: Any) -> Any:
        dir_fd = kwargs.get("dir_fd")
        name = self._name(path, False, dir_fd)[0] if self._is_path(path) else None
        if name is None or self._is_open(name) or not os.path.lexists(name):
            return original(self.to_read(path, False, dir_fd), *args, **kwargs)
        is_folder = stat.S_ISDIR(os.lstat(name).st_mode)
        if is_folder != (original.__name__ in ("rmdir", "rmtree")):
            raise _error(errno.EISDIR if is_folder else errno.ENOTDIR, path)
        if original.__name__ == "rmdir" and os.listdir(name):
            raise _error(errno.ENOTEMPTY, path)
        with self._directly():
            if os.path.lexists(copy := self._prepare(name)):
                (shutil.rmtree if is_folder else os.unlink)(copy)
        self._hidden.add(name)
        return None

    def listing(self, original: Original, path: Any = ".") -> Any:
        name = self._changed_folder(path)
        if name is None:
            return original(path)
        entries = [*_listed(self._root + name), *([] if self._is_hidden(name) else _listed(name))]
        present = [entry for entry in dict.fromkeys(entries) if os.path.lexists(os.path.join(name, entry))]
        return list(map(os.fsencode, present)) if isinstance(path, bytes) else present

    def scanning(self, original: Original, path: Any = ".") -> Any:
        name = self._changed_folder(path)
        if name is None:
            return original(path)
        shown = "" if isinstance(path, int) else os.fspath(path or ".")
        return _Entries([_Entry(entry, shown, name) for entry in os.listdir(path)])

    def naming_folder(self, original: Original) -> Any:
        """The current folder may be one that only the script has."""
        folder = original()
        root = os.fsencode(self._root) if isinstance(folder, bytes) else self._root
        return folder if getattr(self._thread, "direct", False) else folder.removeprefix(root)

    def find_spec(
        self, module: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Finds a module that the script has written, for `sys.meta_path`."""
        folders = (
            filter(self._is_path, [folder or "." for folder in path or sys.path]) if self.written else ()
        )
        copies = [self._root + self._name(folder, True, None)[0] for folder in folders]
        return PathFinder.find_spec(module, [copy for copy in copies if _kind(copy) == stat.S_IFDIR], target)

    def _changed_folder(self, path: Any) -> str | None:
        """Returns the name of a folder that the original functions would list wrongly."""
        path = f"/proc/self/fd/{path}" if isinstance(path, int) else path or "."
        if not self.written or not self._is_path(path):
            return None
        name, is_direct = self._name(path, True, None)
        if is_direct and not (self._is_hidden(name) or _kind(self._root + name)):
            return None
        if (kind := _kind(self._place(name))) != stat.S_IFDIR:
            raise _error(errno.ENOTDIR if kind else errno.ENOENT, path)
        return name

    def _new(self, path: Any, dir_fd: int | None) -> Any:
        if self._is_path(path):
            name = self._name(path, False, dir_fd)[0]
            if os.path.lexists(name):
                raise _error(errno.EEXIST, path)
        return self.to_write(path, False, False, dir_fd)

    def _is_path(self, path: Any) -> bool:
        if getattr(self._thread, "direct", False) or not isinstance(path, (str, bytes, os.PathLike)):
            return False
        text = os.fsdecode(path)
        return text not in ("", ":memory:") and "://" not in text

    def _is_open(self, name: str) -> bool:
        """Whether the script may write there: the scratch folder and devices, but not the files in memory."""
        return f"{name}/".startswith((self._scratch, "/dev/", "/proc/")) and not name.startswith("/dev/shm/")

    def _name(self, path: Any, follows: bool, dir_fd: int | None) -> tuple[str, bool]:
        """Also says whether the kernel would reach that name from `path` by itself."""
        text = os.fsdecode(path)
        if not text.startswith("/"):
            text = f"{_getcwd() if dir_fd is None else f'/proc/self/fd/{dir_fd}'}/{text}"
        name, parts, links, is_direct = "/", text.split("/")[::-1], 0, True
        while parts:
            step = os.path.normpath(os.path.join(name, parts.pop()))
            if step == self._root:
                step, is_direct = "/", False
            place, target = self._place(step), None
            if (parts or follows) and links < MOST_LINKS:
                with contextlib.suppress(OSError):
                    target = _readlink(place)
            is_direct &= place == step or not (parts or target)
            if target is None:
                name = step
            else:
                name, links = "/" if target.startswith("/") else name, links + 1
                parts += target.split("/")[::-1]
        return name, is_direct

    def _place(self, name: str) -> str:
        """A folder that the user has too is read at its own place, where compiled code finds what it held."""
        copy = self._root + name
        if self._is_hidden(name):
            return copy
        # TensorFlow names a checkpoint by the start that its files share.
        kind = _kind(copy) or _kind(f"{copy}.index")
        return copy if kind and not kind == stat.S_IFDIR == _kind(name) else name

    def _is_hidden(self, name: str) -> bool:
        while self._hidden and name not in ("/", ""):
            if name in self._hidden:
                return True
            name = name.rpartition("/")[0]
        return False

    def _prepare(self, name: str) -> str:
        self.written.add(name)
        os.makedirs(os.path.dirname(self._root + name), exist_ok=True)
        return self._root + name

    def _copy_missing(self, name: str, copy: str) -> None:
        if name in self._hidden:
            return
        if _kind(name) == stat.S_IFDIR:
            os.makedirs(copy, exist_ok=True)
            for entry in _listdir(name):
                if not self._is_open(f"{name}/{entry}"):  # the scratch folder may lie in it
                    self._copy_missing(f"{name}/{entry}", f"{copy}/{entry}")
        elif _kind(name) in (stat.S_IFREG, stat.S_IFLNK) and not _kind(copy):
            shutil.copy2(name, copy, follow_symlinks=False)

    @contextlib.contextmanager
    def _directly(self) -> Iterator[None]:
        self._thread.direct = True
        try:
            yield
        finally:
            self._thread.direct = False


class _Entry:
    """Stands in for `os.DirEntry`, which cannot be made."""

    def __init__(self, name: Any, shown_folder: Any, folder: str) -> None:
        self.name, self.path = name, os.path.join(shown_folder, name) if shown_folder else name
        self._name = os.path.join(folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._name, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._name).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._name) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._name) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._name)

    def is_junction(self) -> bool:
        return False


class _Entries(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    """Stands in for what `os.scandir` returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _copy_written(source: str, target: str) -> None:
    for part in ("files", "tmp"):
        if os.path.isdir(folder := os.path.join(source, part)):
            shutil.copytree(folder, os.path.join(target, part), symlinks=True, dirs_exist_ok=True)


def _follows(original: Original, kwargs: dict[str, Any]) -> bool:
    return bool(
        kwargs.get("follow_symlinks", original.__name__ not in ("lstat", "readlink", "lchown", "lchmod"))
    )


def _kind(path: str) -> int:
    try:
        return stat.S_IFMT(posix.lstat(path).st_mode)
    except (OSError, ValueError):
        return 0


def _listed(folder: str) -> list[str]:
    return _listdir(folder) if _kind(folder) == stat.S_IFDIR else []


def _like(path: Any, name: str) -> Any:
    if isinstance(path, bytes):
        return os.fsencode(name)
    return type(path)(name) if isinstance(path, pathlib.PurePath) else name


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)
