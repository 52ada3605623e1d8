"""What a kernel may ask of a target, in a line such as `# needs: tlx, wgmma`."""

import re

# Each with where it is to be had.
FEATURES = {
    "tlx": "NVIDIA and AMD GPUs, under triton-utlx or fbtriton",
    "clusters": "sm_90 and later, under fbtriton, whose environment --python names",
    "wgmma": "sm_90",
    "tma": "sm_90 and later",
    "tcgen05": "sm_100",
    "fp8": "sm_89 and later, and gfx950",
    "ptx": "NVIDIA GPUs",
    "mfma": "AMD GPUs",
}
EXTENSIONS = ("tlx", "clusters")  # these take a tool chain as well as a device
LINE = re.compile(r"^#[ \t]*needs:[ \t]*(\w+(?:[ \t]*,[ \t]*\w+)*)[ \t,]*\r?$", re.MULTILINE)


def needs(source: str) -> list[str]:
    """A comment that is no list of words is prose, and asks for nothing."""
    return list(dict.fromkeys(word.strip() for line in LINE.findall(source) for word in line.split(",")))
