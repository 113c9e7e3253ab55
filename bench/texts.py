"""English prose and code, from files that every Debian machine with Python has."""

import random
import sysconfig
from pathlib import Path

import peers

LICENCES = Path("/usr/share/common-licenses")
LIBRARY = Path(sysconfig.get_path("stdlib"))


def corpus() -> Path:
    """Its first 16,384 tokens are about half of each kind."""
    prose = [(LICENCES / name).read_text()[:12000] for name in ["GPL-3", "GFDL-1.3", "MPL-2.0"]]
    code = [(LIBRARY / name).read_text()[:15000] for name in ["textwrap.py", "heapq.py", "argparse.py"]]
    path = peers.FOLDER / "corpus.txt"
    path.write_text("\n\n".join(part for pair in zip(prose, code, strict=True) for part in pair))
    return path


def passages(count: int) -> list[str]:
    """From 4 to 120 words each: queries, sentences and paragraphs."""
    words = (LICENCES / "GPL-3").read_text().split()
    chooser = random.Random(0)
    spans = ((chooser.randrange(len(words) - 120), round(4 * 30 ** chooser.random())) for _ in range(count))
    return [" ".join(words[start : start + length]) for start, length in spans]


def edit_request() -> str:
    source = (LIBRARY / "colorsys.py").read_text()
    code = source[source.index("def rgb_to_hls") : source.index("def hls_to_rgb")].strip()
    return f"```python\n{code}\n```\n\nReturn this file with `maxc` renamed to `highest`. Change nothing else."


PROSE_REQUEST = "Write a long story about a lighthouse keeper who finds a letter in a bottle."
