"""Tiny wheels, for installing a toolchain without a network."""

import zipfile


def wheel(folder, name, requires=()):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", "")
        info = f"{name}-1.0.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        archive.writestr(f"{info}/METADATA", "\n".join(fields) + "\n")
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
