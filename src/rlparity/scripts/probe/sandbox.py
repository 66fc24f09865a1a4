"""Keeps a script from changing the user's files: what it writes goes to a scratch folder.

The script reads back what it wrote. Python's file functions and the frameworks' savers are redirected. On
Linux the kernel also refuses any other write, so a saver that is not listed here fails and harms nothing.
"""

import builtins
import contextlib
import ctypes
import errno
import functools
import inspect
import io
import os
import pathlib
import shutil
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .hooks import after_import, wrap

DEVICES = ("/dev", "/proc")
# Functions that reach a file from compiled code: for each module, `function:parameter`.
SAVERS = {
    "torch.serialization": "save:f",
    "torch.jit._serialization": "save:f",
    "safetensors.numpy": "save_file:filename",
    "safetensors.torch": "save_file:filename",
    "safetensors.flax": "save_file:filename",
    "sqlite3": "connect:database",
    "tensorflow.python.lib.io.file_io": "recursive_create_dir_v2:path create_dir_v2:path delete_file_v2:path "
    "delete_recursively_v2:path rename_v2:src rename_v2:dst copy_v2:dst",
    "tensorflow.python.ops.summary_ops_v2": "create_file_writer_v2:logdir",
    "tensorflow.python.ops.gen_io_ops": "write_file:filename",
    "tensorflow.python.checkpoint.checkpoint": "Checkpoint.save:file_prefix Checkpoint.write:file_prefix",
    "tensorflow.python.checkpoint.checkpoint_management": "CheckpointManager.__init__:directory",
    "tensorflow.python.saved_model.save": "save:export_dir",
    "orbax.checkpoint": "Checkpointer.save:directory AsyncCheckpointer.save:directory "
    "StandardCheckpointer.save:directory CheckpointManager.__init__:directory",
    "flax.training.checkpoints": "save_checkpoint:ckpt_dir",
}
LOADERS = {
    "torch.serialization": "load:f",
    "safetensors.numpy": "load_file:filename",
    "safetensors.torch": "load_file:filename",
    "safetensors.flax": "load_file:filename",
    "tensorflow.python.lib.io.file_io": "file_exists_v2:path is_directory_v2:path list_directory_v2:path "
    "copy_v2:src",
    "tensorflow.python.checkpoint.checkpoint": "Checkpoint.restore:save_path Checkpoint.read:save_path",
    "tensorflow.python.checkpoint.checkpoint_management": "latest_checkpoint:checkpoint_dir",
    "orbax.checkpoint": "Checkpointer.restore:directory AsyncCheckpointer.restore:directory "
    "StandardCheckpointer.restore:directory",
    "flax.training.checkpoints": "restore_checkpoint:ckpt_dir",
}
# These read or write, as their parameter `mode` says.
OPENERS = {"h5py": "File.__init__:name", "tensorflow.python.lib.io.file_io": "FileIO.__init__:name"}


class Overlay:
    """The user's files as the script sees them: its own changes, laid over the real ones."""

    def __init__(self, scratch: str) -> None:
        self._open_folders = tuple(f"{folder}/" for folder in (scratch, *DEVICES))
        self._root = os.path.join(scratch, "files")
        self._deleted: set[str] = set()
        self._thread = threading.local()  # `direct` is set while the overlay itself uses the file functions

    def to_read(self, path: Any) -> Any:
        name = self._name(path)
        if name is None:
            return path
        with self._directly():
            copy = self._root + name
            # TensorFlow names a checkpoint by the start that its files share.
            written = os.path.lexists(copy) or os.path.exists(copy + ".index")
            if self._is_deleted(name) or (written and not (os.path.isdir(copy) and os.path.isdir(name))):
                return _like(path, copy)
        return path

    def to_write(self, path: Any, keep_content: bool = True) -> Any:
        name = self._name(path)
        if name is None:
            return path
        with self._directly():
            copy = self._root + name
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            if keep_content and not self._is_deleted(name):
                if os.path.isdir(name):
                    shutil.copytree(name, copy, dirs_exist_ok=True, copy_function=self._copy_missing)
                elif os.path.isfile(name):
                    self._copy_missing(name, copy)
                self._deleted.add(name)  # from here on, only the copy counts
        return _like(path, copy)

    def opening(
        self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        return original(self.for_mode(file, mode), mode, *args, **kwargs)

    def for_mode(self, path: Any, mode: str) -> Any:
        return self.to_write(path, "w" not in mode) if set(mode) & set("wax+") else self.to_read(path)

    def opening_descriptor(
        self, original: Callable[..., int], path: Any, flags: int, *args: Any, **kwargs: Any
    ) -> int:
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        if kwargs.get("dir_fd") is None:
            path = self.to_write(path, not flags & os.O_TRUNC) if writes else self.to_read(path)
        return original(path, flags, *args, **kwargs)

    def reading(self, original: Callable[..., Any], path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        return original(self.to_read(path) if kwargs.get("dir_fd") is None else path, *args, **kwargs)

    def changing(self, original: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self.to_write(path), *args, **kwargs)

    def listing(self, original: Callable[..., list[Any]], path: Any = ".") -> list[Any]:
        name = self._name(path)
        entries = original(self.to_read(path))
        if name is None or isinstance(path, bytes):
            return entries
        with contextlib.suppress(OSError):
            entries += original(self._root + name)
        return [entry for entry in dict.fromkeys(entries) if os.path.lexists(os.path.join(name, entry))]

    def making_folder(self, original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        if self._name(path) and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        original(self.to_write(path, keep_content=False), *args, **kwargs)

    def deleting(self, original: Callable[..., None], path: Any, *args: Any, **kwargs: Any) -> None:
        name = self._name(path)
        if name is None or kwargs.get("dir_fd") is not None or not os.path.lexists(path):
            original(self.to_read(path) if kwargs.get("dir_fd") is None else path, *args, **kwargs)
            return
        self._deleted.add(name)
        with self._directly():
            if os.path.lexists(self._root + name):
                original(self._root + name, *args, **kwargs)

    def moving(self, original: Callable[..., None], src: Any, dst: Any, **kwargs: Any) -> None:
        original(self.to_write(src), self.to_write(dst, keep_content=False), **kwargs)

    def linking(self, original: Callable[..., None], src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        target = self.to_write(os.path.join(os.path.dirname(dst), src))
        original(target, self.to_write(dst, keep_content=False), *args, **kwargs)

    def _name(self, path: Any) -> str | None:
        """The absolute name, unless `path` needs no redirecting."""
        if getattr(self._thread, "direct", False) or not isinstance(path, (str, bytes, os.PathLike)):
            return None
        text = os.fsdecode(path)
        name = os.path.abspath(text)
        if text in ("", ":memory:") or "://" in text or f"{name}/".startswith(self._open_folders):
            return None
        return name

    def _is_deleted(self, name: str) -> bool:
        while self._deleted and name != os.path.dirname(name):
            if name in self._deleted:
                return True
            name = os.path.dirname(name)
        return False

    def _copy_missing(self, source: str, copy: str) -> None:
        if not (os.path.lexists(copy) or self._is_deleted(source)):
            shutil.copyfile(source, copy)

    @contextlib.contextmanager
    def _directly(self) -> Iterator[None]:
        self._thread.direct = True
        try:
            yield
        finally:
            self._thread.direct = False


def _like(path: Any, name: str) -> Any:
    return type(path)(name) if isinstance(path, pathlib.PurePath) else name


class _Redirected:
    """Not a function, which a class would bind as a method where it would not bind the built-in."""

    def __init__(self, replacement: Callable[..., Any], original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._call = functools.partial(replacement, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def install(scratch: str) -> None:
    _forbid_other_writes([scratch, *DEVICES])
    overlay = Overlay(scratch)
    replacements: dict[Any, Callable[..., Any]] = {
        io.open: overlay.opening,
        os.open: overlay.opening_descriptor,
        os.listdir: overlay.listing,
        os.mkdir: overlay.making_folder,
        os.symlink: overlay.linking,
        **dict.fromkeys([os.stat, os.lstat, os.access, os.scandir, os.chdir], overlay.reading),
        **dict.fromkeys([os.truncate, os.chmod, os.utime], overlay.changing),
        **dict.fromkeys([os.remove, os.unlink, os.rmdir, shutil.rmtree], overlay.deleting),
        **dict.fromkeys([os.rename, os.replace, os.link], overlay.moving),
    }
    redirected = {id(original): _Redirected(new, original) for original, new in replacements.items()}
    # Modules that are already loaded hold these under names of their own, as does Python 3.10's pathlib.
    holders = [module for name, module in sys.modules.items() if name not in ("posix", "_io", "tokenize")]
    for holder in [builtins, getattr(pathlib, "_NormalAccessor", pathlib), *holders]:
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value) in redirected:
                setattr(holder, name, redirected[id(value)])

    tables: list[tuple[dict[str, str], Callable[[Any, str], Any]]] = [
        (SAVERS, lambda path, mode: overlay.to_write(path)),
        (LOADERS, lambda path, mode: overlay.to_read(path)),
        (OPENERS, overlay.for_mode),
    ]
    for table, redirect in tables:
        for module, entries in table.items():
            for entry in entries.split():
                after_import(module, functools.partial(_redirect_parameter, entry, redirect))


def _redirect_parameter(entry: str, redirect: Callable[[Any, str], Any], module: Any) -> None:
    path, parameter = entry.split(":")
    *owners, function = path.split(".")

    def redirected(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            bound = inspect.signature(original).bind(*args, **kwargs)
        except ValueError:  # a built-in, which takes the path first
            return original(redirect(args[0], "w"), *args[1:], **kwargs)
        if parameter in bound.arguments:
            bound.arguments[parameter] = redirect(
                bound.arguments[parameter], bound.arguments.get("mode", "r")
            )
        return original(*bound.args, **bound.kwargs)

    wrap(
        functools.reduce(lambda owner, name: getattr(owner, name, None), owners, module), function, redirected
    )


def _forbid_other_writes(writable: list[str]) -> None:
    """Linux's Landlock, which also binds compiled code and child processes. See `man 7 landlock`."""
    if sys.platform != "linux":
        return
    create_ruleset, add_rule, restrict_self, no_new_privileges = 444, 445, 446, 38
    libc = ctypes.CDLL(None)
    version = libc.syscall(create_ruleset, None, 0, 1)
    if version < 1:
        return
    # Writing, removing and making files; version 2 adds moving them and version 3 truncating them.
    rights = 0b1_1111_1111_0010 | (version >= 2) << 13 | (version >= 3) << 14
    ruleset = libc.syscall(create_ruleset, struct.pack("=Q", rights), 8, 0)
    for folder in writable:
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(add_rule, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    libc.syscall(restrict_self, ruleset, 0)
    os.close(ruleset)
