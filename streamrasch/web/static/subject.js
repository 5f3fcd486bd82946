// The thing that an item's id stands for: its text, and what lies at the address that --item-url gives it.

import { h } from "./dom.js";

const notPictures = new Set();

// The id is percent-encoded whole, so it cannot change the scheme or the host.
export const addressOf = (id, { item_url }) => item_url?.replaceAll("{item}", encodeURIComponent(id));

export const subjectLink = (address) =>
  address && h("a.outside", { href: address, target: "_blank", rel: "noreferrer" }, "See the item in a new tab");

// It may scroll, so the keyboard must be able to reach it.
export const itemText = ({ item, text }) => text && h("p.text", { dir: "auto", tabindex: 0, "data-key": item }, text);

// A picture is scaled to fit. Anything else gets a frame, from which it cannot reach this page or its token.
export function subject(address) {
  const shared = { src: address, "data-key": address };
  return notPictures.has(address)
    ? h("iframe.subject", { sandbox: "allow-scripts", title: "The item", tabindex: -1, ...shared })
    : h("img.subject", { alt: "The item", loading: "lazy", ...shared }); // or each redraw would load it
}

export function listenForSubjects() {
  const reframe = ({ target }) => {
    if (!target.matches?.("img.subject")) return;
    notPictures.add(target.dataset.key);
    target.replaceWith(subject(target.dataset.key));
  };
  addEventListener("error", reframe, { capture: true });
}
