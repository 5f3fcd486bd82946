"""Format 1 had flat names, one header for all numbers, and empty arrays for the parts not in use."""

from typing import Any

import numpy as np

Meta = dict[str, Any]
Arrays = dict[str, np.ndarray]


def renamed(records: np.ndarray, old: str, new: str) -> np.ndarray:
    fields = records.dtype.descr
    return records.view([(new if name == old else name, *rest) for name, *rest in fields])


def migrate(meta: Meta, old: Arrays) -> tuple[Meta, Arrays]:
    header = dict(zip(old["header"].dtype.names or (), old["header"].item(), strict=True))

    def numbers(names: str) -> dict[str, Any]:
        return {name: header[name] for name in names.split()}

    if not header["sweeps"]:
        sweep = {"phase": 0, "cursor": 0}
    elif header["sweep_slot"] < 0:  # it was among the items
        sweep = {"phase": 1, "cursor": header["sweep_item"]}
    else:
        sweep = {"phase": 2, "cursor": header["sweep_slot"]}
    parts = {
        "ledger": numbers("n_votes n_items n_workers n_listed n_in_force n_events latest_ts"),
        "fit": numbers("n_slots"),
        "schedule": numbers("n_recent period n_changes m_steps passes unsettled unswept")
        | numbers("full_settles drift sweeps items_moved params_moved")
        | sweep
        | {"is_round": header["first_moved"] >= 0, "first_moved": max(header["first_moved"], 0.0)},
        "published": {},
    }

    label, status_plus_one = old["shown_class"].T
    n_params = len(old["means"])

    new = {
        "ledger.votes": old["votes"],
        "ledger.items": renamed(old["items"], "head", "newest_vote"),
        "ledger.workers": renamed(old["workers"], "head", "newest_vote"),
        "ledger.answers": old["answers"],
        **{f"fit.{name}": old[name] for name in ("loglik", "shares", "counts", "params", "totals")},
        **{f"fit.{name}": old[name] for name in ("means", "params_total", "beliefs")},
        "schedule.recent": old["recent"],
        "schedule.sweep_covariance": old["sweep_sums"][:n_params],
        "schedule.sweep_distance": old["sweep_sums"][n_params],
        "published.marks": (old["marks"] == 1).astype(np.uint8),  # 2 asked for a check, which all will get
        "published.is_listed": status_plus_one > 0,
        "published.values": old["shown"],
        "published.label": label,
        "published.status": np.maximum(status_plus_one, 1) - np.uint8(1),
        "published.doubt": old["doubt"],
    }
    for kind in ("item", "worker"):
        new |= {f"{kind}_ids.{name}": old[f"{kind}_{name}"] for name in ("text", "offsets")}
    if old["outside_counts"].shape[1]:
        parts["outside"] = {}
        new |= {f"outside.{name}": old[f"outside_{name}"] for name in ("counts", "tallies", "totals")}
    if old["frozen_tallies"].shape[1]:
        parts["frozen"] = {"n_items": len(old["frozen"])}
        new["frozen.hashes"], new["frozen.tallies"] = old["frozen"], old["frozen_tallies"]
    return meta | {"engine": meta["engine"] | {"parts": parts}}, new
