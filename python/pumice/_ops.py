"""The library's op table."""

from pumice._library import library, read_report


def ops(*, derived: bool = False) -> list[str]:
    """The ops that a saved model may use, sorted, with names such as "aten.add.Tensor".

    `derived` adds each op's in-place and out= forms and each view's _copy form, whether or not PyTorch has them.
    """
    report = read_report(library().pm_list_ops, None)
    return sorted(report["ops"] + (report["derived"] if derived else []))
