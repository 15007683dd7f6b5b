// The keyboard shortcuts that work anywhere on the page. The tree and the tabs handle their own arrow keys.

import { TABS } from "./address.js";
import { byId } from "./dom.js";

export function setUpKeys(view, { tree, timeline, slider }) {
  const step = (moment) => view.seek(moment ?? view.moment, "steps");
  const ownMoments = () => view.selected?.moments ?? [];
  const actions = {
    ...Object.fromEntries(TABS.map((tab, index) => [index + 1, () => view.openTab(tab)])),
    "/": () => byId("filter").select(),
    "?": () => byId("keys").togglePopover(),
    s: () => tree.sortByNext(),
    ",": () => step(view.moment - 1),
    ".": () => step(view.moment + 1),
    "[": () => step(ownMoments().findLast((moment) => moment < view.moment)),
    "]": () => step(ownMoments().find((moment) => moment > view.moment)),
    p: () => slider.playOrPause(),
    l: () => view.goToEnd(),
    "+": () => timeline.zoom(2),
    "=": () => timeline.zoom(2),
    "-": () => timeline.zoom(0.5),
    "<": () => timeline.pan(-0.25),
    ">": () => timeline.pan(0.25),
    f: () => timeline.fitSelected(),
    0: () => timeline.fit(null),
  };
  addEventListener("keydown", (event) => {
    // Some keyboard layouts need Alt, or Ctrl with Alt, to type a bracket.
    if (event.target === byId("filter") || event.metaKey || (event.ctrlKey && !event.altKey)) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}
