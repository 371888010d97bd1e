"""Comparisons of proposals, and the paper's figures."""

from qsurrogate.studies.gaps import PAPER_H, PROPOSALS, GapStudy, gap_study

__all__ = ["PAPER_H", "PROPOSALS", "GapStudy", "gap_study"]
