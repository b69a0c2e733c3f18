"""The troubleshooting page, written from the table of known failures."""

from __future__ import annotations

from itertools import groupby

from ddplaunch.diagnosis.table import Failure, load_table

_INTRODUCTION = """\
# Troubleshooting

<!-- scripts/troubleshooting writes this page from ddplaunch/diagnosis/failures.yaml. -->

The verdict of a failed run names its cause and the fix. For any other torchrun, NCCL or gloo log:

```
ddplaunch explain train.log
cat node*.log | ddplaunch explain -
```

- Give it every node's log if you can. When one rank dies the others fail too, and their errors are
  only [echoes](#echoes-of-another-failure).
- `explain` needs the error itself. A log that holds only warnings counts as healthy, unless it
  ends on one that a hung job prints.
- A failure that is not on this page gets its own last lines, and a healthy log gets no diagnosis.
- A log can be of any size. Repeats are counted up to 1,000, or fewer in a flood of errors.
- A fix names a key of the spec, such as `interface`, where there is one. With plain torchrun, use
  the flag or variable beside it, and export what the fix puts in `env`.

On 54 unseen public excerpts, `explain` gave the expected answer for 46 (85%; the 95% interval is 73
to 92%): the cause for 44, an echo for one and the script's own last lines for one. Of the other 8,
three got no cause, two a vaguer one and three a wrong one.

The excerpts came from 32 searches by kind of failure, 53 from GitHub issues and one from a blog.
They are the torch, NCCL and gloo logs among the results that show an error line, kept as the search
gave them (up to about 1,500 characters) and model-labelled beforehand. Of 12 healthy public logs,
none was given a cause, and one was called an unknown failure.

[Shared files and caches](#files-and-caches-that-ranks-share) were measured apart, on 22 unseen
excerpts of GitHub issues, cut down to the lines around the error and model-labelled beforehand.
Of 15 such faults, 10 got the expected cause, two a vaguer one and three none. Of 7 ordinary missing
files and modules, one was taken for a file on another node, by a pattern that is no longer in the
table. The excerpts held no rate limit, quota or held lock.

Each entry shows one wording of the error. Other releases' wordings are recognised too.
"""


def troubleshooting_page() -> str:
    parts = [_INTRODUCTION]
    for section, failures in groupby(load_table().failures, lambda failure: failure.section):
        parts += [f"## {section}\n", *map(_entry, failures)]
    return "\n".join(parts)


def _entry(failure: Failure) -> str:
    return (
        f"### {failure.id}\n\n```text\n{failure.example}\n```\n\n"
        f"{failure.cause}\n\n**Fix:** {failure.fix}\n"
    )
