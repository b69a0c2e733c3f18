"""Folders as dictionaries: a file is its text, and a link is "-> target"."""

import os

CODE = {"train.py": "one", "pkg/model.py": "two", "pkg/deep/empty": "", "latest": "-> train.py"}


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            path.symlink_to(text[3:])
        else:
            path.write_text(text)
    return root


def read(root):
    return {
        str(path.relative_to(root)): (
            f"-> {os.readlink(path)}" if path.is_symlink() else path.read_text()
        )
        for path in root.rglob("*")
        if not any(part.startswith(".ddplaunch") for part in path.relative_to(root).parts)
        and (path.is_symlink() or path.is_file())
    }
