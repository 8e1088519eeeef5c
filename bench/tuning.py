"""Finds an approximate index's fastest settings for each target recall."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from time import process_time

import baselines
import faiss
import numpy as np
from data import CACHE_DIRECTORY, Dataset
from harness import Ids, Search, measure_seconds, search_one_by_one

K_VALUES, TARGET_RECALLS, MODES = (10, 100), (0.90, 0.95, 0.99), ("single", "batch")
TRIAL_QUERY_COUNT = 250
# Re-ranked candidates as a multiple of k. The likeliest come first, to lower the time budget early.
RERANK_FACTORS = (3, 2, 5, 1.5, 8, 1.2, 14, 25)


@dataclass
class TunableIndex:
    """An index with an effort parameter, like nprobe, and a variant, like a re-rank factor."""

    max_effort: int
    variants: Sequence[float]
    create_search: Callable[[int, float, int], Search]  # takes (effort, variant, threads)


@dataclass(order=True)
class TuningResult:
    time: float
    label: str
    effort: int
    variant: float


# The three fastest results for each "k target mode"
BestSettings = dict[str, list[TuningResult]]


def load_ground_truth(dataset: Dataset) -> Ids:
    """Returns the 100 nearest ids, by re-ranking Faiss's nearest 128 in float64."""
    path = CACHE_DIRECTORY / f"{dataset.name}.truth.npy"
    if not path.exists():
        base = baselines.prepare_base(dataset)
        candidate_ids = faiss.knn(baselines.prepare_queries(dataset), base, 128)[1]
        costs = [
            np.square(base[ids].astype(np.float64) - query).sum(1)
            for ids, query in zip(candidate_ids, baselines.prepare_queries(dataset), strict=True)
        ]
        np.save(
            path, np.take_along_axis(candidate_ids, np.argsort(costs, kind="stable"), 1)[:, :100]
        )
    ground_truth: Ids = np.load(path)
    return ground_truth


def compute_recall(result_ids: Ids, ground_truth: Ids) -> float:
    return float(
        (ground_truth[:, : result_ids.shape[1], None] == result_ids[:, None]).any(2).mean()
    )


def find_min_efforts(
    run_trial: Callable[[int], tuple[float, float]], max_effort: int, budgets: dict[float, float]
) -> Iterator[tuple[float, int]]:
    """Yields the minimum effort, within 4%, for each target reachable in its time budget."""
    low, high = 0, 1
    for target in TARGET_RECALLS:
        while run_trial(high)[0] < target:
            recall_increase = run_trial(high)[0] - run_trial(low)[0] if low >= high / 2 >= 8 else 1
            if (
                high == max_effort
                or run_trial(high)[1] > budgets[TARGET_RECALLS[-1]]
                or recall_increase < 0.001
            ):
                return
            low, high = high, min(2 * high, max_effort)
        if low and run_trial(low)[1] > budgets[target]:
            continue
        sufficient_effort = high
        while sufficient_effort - low > max(1, low // 25):
            middle = (low + sufficient_effort) // 2
            low, sufficient_effort = (
                (middle, sufficient_effort) if run_trial(middle)[0] < target else (low, middle)
            )
        yield target, sufficient_effort


def tune_index(
    label: str, index: TunableIndex, dataset: Dataset, best_settings: BestSettings
) -> None:
    """Measures CPU time on one thread, and merges the results into `best_settings`."""
    ground_truth, queries = load_ground_truth(dataset), baselines.prepare_queries(dataset)
    for k in K_VALUES:
        for variant in index.variants:

            @cache
            def run_trial(effort: int, k: int = k, variant: float = variant) -> tuple[float, float]:
                search, result_ids = index.create_search(effort, variant, 1), []
                elapsed = measure_seconds(
                    lambda: result_ids.append(search(queries, k)), clock=process_time
                )
                return compute_recall(result_ids[0], ground_truth), elapsed / len(queries)

            budgets = {
                target: 1.2 * best_settings[key][0].time if key in best_settings else 0.003
                for target, key in ((recall, f"{k} {recall} single") for recall in TARGET_RECALLS)
            }
            for target, effort in find_min_efforts(run_trial, index.max_effort, budgets):
                search = index.create_search(effort, variant, 1)
                single_seconds = (
                    measure_seconds(
                        search_one_by_one,
                        search,
                        queries[:TRIAL_QUERY_COUNT],
                        k,
                        clock=process_time,
                    )
                    / TRIAL_QUERY_COUNT
                )
                for mode, time in zip(MODES, (single_seconds, run_trial(effort)[1]), strict=True):
                    key = f"{k} {target} {mode}"
                    result = TuningResult(time, label, effort, variant)
                    best_settings[key] = sorted([*best_settings.get(key, []), result])[:3]
