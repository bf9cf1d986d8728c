"""What a power cut may leave of a folder: of a file, the bytes that were synced, and of a folder, the names."""

import os


class Platter:
    def __init__(self, root):
        self._root, self._kept, self._held = root, {}, {}
        for path in (root, *root.rglob("*")):
            self.keep(path)

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)

    def keep(self, path):
        if path.is_relative_to(self._root):  # In the folders above it, other processes' files come and go.
            self._kept[self._inode(path)] = self._names(path) if path.is_dir() else path.read_bytes()

    def after_a_cut(self, *, with_new_names):
        """Bytes by path, and None for a folder. A disk may write a name unasked, before its bytes."""

        def walk(folder, inode):
            names = self._names(self._root / folder) if with_new_names else self._kept.get(inode, {})
            for name, (member, is_folder) in names.items():
                yield folder + name, None if is_folder else self._kept.get(member, b"")
                if is_folder:
                    yield from walk(f"{folder}{name}/", member)

        return dict(walk("", self._inode(self._root)))

    def _names(self, folder):
        return {path.name: (self._inode(path), path.is_dir()) for path in folder.iterdir()}

    def _inode(self, path):
        """It is held open, so that no later file gets its number."""
        if (inode := path.stat().st_ino) not in self._held:
            self._held[inode] = os.open(path, os.O_RDONLY)
        return inode


def image_of(root):
    return {str(path.relative_to(root)): None if path.is_dir() else path.read_bytes() for path in root.rglob("*")}


def restore(image, root):
    root.mkdir()
    for name, data in sorted(image.items()):
        (root / name).mkdir() if data is None else (root / name).write_bytes(data)
    return root
