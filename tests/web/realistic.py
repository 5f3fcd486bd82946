"""A job with ids and levels as long as real ones, and what a browser can see of them."""

import numpy as np

from streamrasch.stats.simulate import simulate_crowd

LEVELS = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]


def item_id(number):
    return f"https://assets.example.org/studies/2026/batch-{number % 3}/images/photo_{number:05}.jpg"


def worker_id(number):
    return "A" + "".join(np.random.default_rng(number).choice(list("0123456789ABCDEFGHJKLMNPQRSTUVWXYZ"), 13))


def ratings(n_items=300, n_workers=24, per_item=5):
    crowd = simulate_crowd(len(LEVELS), n_items, n_workers, per_item=per_item)
    workers = [worker_id(number) for number in range(n_workers)]
    return [
        {"item": item_id(item), "worker": workers[worker], "label": LEVELS[answer]}
        for item, worker, answer in zip(crowd.item.tolist(), crowd.worker, crowd.answer, strict=True)
    ]


def readable(names):
    """For each name that a locator finds, the letters that are not cut off."""
    return names.evaluate_all(
        """(names) => names.map((name) => [...name.querySelectorAll(".abridged > span")].map((part) => {
            const [box, outer] = [part, name].map((element) => element.getBoundingClientRect());
            const ellipsis = part.firstChild.getBoundingClientRect().width > box.width + 0.01 ? 12 : -0.5;
            const fromStart = part.matches(".shared");
            const left = box.left + (fromStart ? ellipsis : -0.5);
            const right = Math.min(box.right - (fromStart ? -0.5 : ellipsis), outer.right + 0.5);
            const [range, text] = [new Range(), part.firstChild.firstChild];
            return [...text.data].filter((_, k) => {
                range.setStart(text, k);
                range.setEnd(text, k + 1);
                return left <= range.getBoundingClientRect().left && range.getBoundingClientRect().right <= right;
            }).join("");
        }).join(""))"""
    )


def cut_off(page):
    """The text of each cell, figure and control that is hidden, or reaches past its card or the window."""
    return page.evaluate(
        """() => [...document.querySelectorAll("td, dd, .tick, .badge, button, .button, select, #tabs a")]
            .filter((part) => (part.closest(".card") ?? part).offsetParent && part.textContent && !part.hidden)
            .filter((part) => {
                const box = part.getBoundingClientRect();
                const card = (part.closest(".card") ?? document.body).getBoundingClientRect();
                const spills = part.scrollWidth > part.clientWidth + 1;
                return !box.width || spills || box.left < card.left || box.right > Math.min(card.right, innerWidth);
            })
            .map((part) => part.textContent)"""
    )


def overlapping(page, group, part):
    """How many pairs of parts within one group cover each other."""
    return page.evaluate(
        """([group, part]) => [...document.querySelectorAll(group)].flatMap((parent) => {
            const boxes = [...parent.querySelectorAll(part)].map((one) => one.getBoundingClientRect());
            const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
            return boxes.flatMap((a, k) => boxes.slice(k + 1).filter((b) => meet(a, b)));
        }).length""",
        [group, part],
    )


def centre(element):
    """Where to click with the bare mouse, which unlike a locator's click waits for nothing."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
