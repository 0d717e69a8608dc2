// Keeps the end of the chat in view as it grows, unless the reader has scrolled away from it.
import { byId } from "./dom.js";

const scroller = byId("scroller");
let follows = true;
let lastTop = 0;

const isAtEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;

function follow() {
  if (follows) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  byId("to-end").hidden = isAtEnd();
}

export function goToEnd() {
  follows = true;
  follow();
}

/** For when the reader opens something, and would not want it to slide away. */
export function stayHere() {
  follows = false;
}

scroller.onscroll = () => {
  if (isAtEnd()) follows = true;
  else if (scroller.scrollTop < lastTop) follows = false;
  lastTop = scroller.scrollTop;
  byId("to-end").hidden = follows;
};

byId("to-end").onclick = () => {
  goToEnd();
  scroller.focus();
};

const sizes = new ResizeObserver(follow);
sizes.observe(scroller);
sizes.observe(byId("transcript"));
