// The list of chats. On a narrow screen it is a drawer.
import { newId } from "./chat.js";
import { chats } from "./chats.js";
import { byId, element, iconButton, patch } from "./dom.js";
import { readChatFile } from "./format.js";
import { notify } from "./notices.js";

const isNarrow = matchMedia("(max-width: 760px)");
let listings = 0;

export function setDrawer(isOpen) {
  const wasOpen = byId("main").inert;
  byId("app").classList.toggle("drawer", isOpen);
  byId("open-sidebar").setAttribute("aria-expanded", isOpen);
  byId("main").inert = isOpen;
  if (isOpen !== wasOpen) byId(isOpen ? "close-sidebar" : "open-sidebar").focus();
}

export async function showList() {
  const listing = ++listings;
  const list = await chats.list();
  if (listing !== listings) return;
  const current = (hash) => location.hash === hash && "page";
  patch(
    byId("chat-list"),
    list.map(({ id, title }) =>
      element("li", { "data-id": id }, [
        element(
          "a",
          { class: "row", href: `#${id}`, "aria-current": current(`#${id}`) },
          element("span", { dir: "auto" }, title),
        ),
        iconButton("delete", `Delete ${title}`, { title: "Delete" }),
      ]),
    ),
  );
  byId("status-link").setAttribute("aria-current", current("#status"));
}

let importFaults = null;

export async function importChats(files) {
  setDrawer(false);
  importFaults?.remove();
  const faults = [];
  for (const file of files) {
    try {
      location.hash = chats.add(await readChatFile(file)).id;
    } catch (error) {
      faults.push(`${file.name} was not imported: ${error.message}.`);
    }
  }
  if (faults.length) importFaults = notify(faults.join(" "), {}, "fault");
}

async function remove(item) {
  const { id } = item.dataset;
  const title = item.textContent;
  const report = (what) => (error) => void notify(`The chat was not ${what}: ${error.message}`);
  const restore = await chats.remove(id).catch(report("deleted"));
  setDrawer(false);
  if (!restore) return;
  if (location.hash === `#${id}`) location.replace(`#${newId()}`);
  const undo = () => restore().then(() => (location.hash = id), report("restored"));
  notify(`Deleted “${title}”.`, { Undo: undo }).querySelector("button").focus();
}

byId("sidebar").onclick = ({ target }) => {
  if (target.closest("a")) setDrawer(false);
  else if (target.closest("li button")) remove(target.closest("li"));
};
byId("sidebar").onkeydown = ({ key }) => {
  if (key === "Escape") setDrawer(false);
};
byId("open-sidebar").onclick = () => setDrawer(true);
byId("close-sidebar").onclick = byId("shade").onclick = isNarrow.onchange = () => setDrawer(false);
byId("new-chat").onclick = () => {
  setDrawer(false);
  location.hash = newId();
};
byId("import").onclick = () => byId("import-file").click();
byId("import-file").onchange = ({ target }) => {
  importChats([...target.files]);
  target.value = "";
};
chats.addEventListener("change", showList);
