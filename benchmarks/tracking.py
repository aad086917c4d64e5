"""Scores `multibox track`, with its default settings, on videos such as MOT15's TUD sequences.

    pip install trackeval
    python benchmarks/tracking.py ../shared/data/video lite base [--size 416]

The folder holds `NAME.mp4` and MOTChallenge's ground truth as `NAME.gt.txt`. The metrics are
TrackEval's. Line counts are compared with those of the true tracks, at three upright lines.

Very small people have no labels, so MOTA is also given without the false boxes that are lower than
the sequence's lowest label. A box is false if it overlaps no label by an IoU of 0.5.

The labels are taken to belong to a video's last frames. The usual copies of the TUD videos begin
with one more frame, which has white boxes drawn into it and no labels.
"""

import argparse
from pathlib import Path

import numpy as np
from trackeval.metrics import CLEAR, HOTA, Identity

import multibox
from multibox.core.boxes import pairwise_iou, xywh_to_xyxy

LINES_AT = (160, 320, 480)


def scores(truth, found):
    """Both are rows of frame, id and four corners."""
    frames = np.union1d(truth[:, 0], found[:, 0])
    data, boxes = {"num_timesteps": len(frames)}, []
    for side, rows in (("gt", truth), ("tracker", found)):
        distinct, ids = np.unique(rows[:, 1], return_inverse=True)
        data[f"{side}_ids"] = [ids[rows[:, 0] == frame] for frame in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(distinct), len(rows)
        boxes.append([rows[rows[:, 0] == frame, 2:] for frame in frames])
    data["similarity_scores"] = list(map(pairwise_iou, *boxes))
    metrics = (metric({"PRINT_CONFIG": False}) for metric in (CLEAR, Identity, HOTA))
    return {name: np.mean(value) for m in metrics for name, value in m.eval_sequence(data).items()}


def without_small_false_boxes(truth, found):
    lowest, keep = (truth[:, 5] - truth[:, 3]).min(), []
    for row in found:
        overlaps = pairwise_iou(row[None, 2:], truth[truth[:, 0] == row[0], 2:])
        keep.append(row[5] - row[3] >= lowest or overlaps.max(initial=0) >= 0.5)
    return found[np.array(keep, bool)]


def true_crossings(truth, x):
    """How many people end left of the line having begun right of it, and the reverse."""
    tracks = (truth[truth[:, 1] == number] for number in np.unique(truth[:, 1]))
    sides = [rows[rows[:, 0].argsort()][[0, -1]][:, [2, 4]].mean(1) > x for rows in tracks]
    return [sum(side.tolist() == way for side in sides) for way in ([True, False], [False, True])]


def report(model, size, video):
    """Print the scores. Return them, and how far each line count is from the truth."""
    table = np.loadtxt(video.with_suffix(".gt.txt"), delimiter=",")
    truth, rows = np.column_stack([table[:, :2], xywh_to_xyxy(table[:, 2:6])]), []
    summary = multibox.track(
        video,
        detector=multibox.Detector(model, size=size, classes="person"),
        lines=[(x, 0, x, 10_000) for x in LINES_AT],
        on_result=lambda r: rows.extend(
            (r.frame.number, d.tracker_id, *d.xyxy) for d in r.detections
        ),
    )
    found = np.array(rows, float).reshape(-1, 6)
    unlabelled = summary.results - int(truth[:, 0].max())
    found[:, 0] += 1 - unlabelled
    found, errors = found[found[:, 0] >= 1], []
    result, large = scores(truth, found), scores(truth, without_small_false_boxes(truth, found))
    [totals] = summary.totals.values()
    print(f"\n{model} on {video.stem} (unlabelled frames at its start: {unlabelled})")
    print("  " + "  ".join(f"{name} {result[name]:.3f}" for name in ("MOTA", "IDF1", "HOTA")))
    small = result["CLR_FP"] - large["CLR_FP"]
    print(f"  MOTA {large['MOTA']:.3f} without {small:.0f} small false boxes")
    print(
        f"  {result['CLR_FN']:.0f} missed and {result['CLR_FP']:.0f} false of {len(truth)} boxes, "
        f"{result['IDSW']:.0f} id switches, "
        f"{sum(totals.objects.values())} tracks for {len(np.unique(truth[:, 1]))} people"
    )
    for x, line in zip(LINES_AT, totals.lines.values(), strict=True):
        counts = list(zip(line.items(), true_crossings(truth, x), strict=True))
        errors += [abs(sum(ours.values()) - true) for (_, ours), true in counts]
        texts = (f"{way} {sum(ours.values())} (true {true})" for (way, ours), true in counts)
        print(f"  line at x={x}: {', '.join(texts)}")
    return result, errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["lite"])
    parser.add_argument("--size", type=int, help="the input size, if not the model's own")
    arguments = parser.parse_args()
    for model in arguments.models:
        videos = [v for v in arguments.folder.glob("*.mp4") if v.with_suffix(".gt.txt").exists()]
        reports = [report(model, arguments.size, video) for video in sorted(videos)]
        errors = np.concatenate([errors for _, errors in reports])
        means = {x: np.mean([r[x] for r, _ in reports]) for x in ("MOTA", "IDF1", "HOTA", "IDSW")}
        print("\nMean " + "  ".join(f"{name} {mean:.3f}" for name, mean in means.items()))
        print(f"{(errors <= 1).sum()} of {len(errors)} line counts are within one")
