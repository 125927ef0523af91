"""The ROC AUCs of very many small groups at once, such as each user's rows."""

import numpy as np

from binmetrics_spark.counts.arrays import Bools, Floats, Ints, ratio, run_starts, sum_by


def sum_group_aucs(
    table_row: Ints, table_rows: int, member: Ints, scores: Floats, is_positive: Bools, weight: Floats
) -> dict[str, Floats]:
    """The sums behind `group_auc` for each `table_row`. All of a member's rows must be among these."""
    unit = table_row * (int(member.max(initial=0)) + 1) + member
    order = np.lexsort((scores, unit))
    unit, weight, is_positive = unit[order], weight[order], is_positive[order]
    ties = run_starts(unit, scores[order])
    positives = np.add.reduceat(weight * is_positive, ties)
    negatives = np.add.reduceat(weight * ~is_positive, ties)

    firsts = run_starts(unit[ties])
    sizes = np.diff(firsts, append=len(ties))
    all_positives, all_negatives = np.add.reduceat(positives, firsts), np.add.reduceat(negatives, firsts)
    # One running sum serves all members. It adds shares, not weights, so a heavy member drowns no light one.
    share = np.nan_to_num(ratio(negatives, np.repeat(all_negatives, sizes)))
    below = np.cumsum(share) - share
    placement = below - np.repeat(below[firsts], sizes) + share / 2
    auc = ratio(np.add.reduceat(positives * placement, firsts), all_positives)

    used = (all_positives > 0) & (all_negatives > 0)
    row, size = table_row[order[ties[firsts]]], all_positives + all_negatives
    return {
        "group_auc_sum": sum_by(row[used], (auc * size)[used], table_rows),
        "group_auc_weight": sum_by(row[used], size[used], table_rows),
        "group_auc_used": sum_by(row[used], None, table_rows),
        "group_auc_skipped": sum_by(row[~used], None, table_rows),
    }
