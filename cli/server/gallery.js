// Names reach the page only through textContent. The URL fragment selects the view, so that
// Back and bookmarks work.

// The server has set a cookie, so remove the token from the address bar.
if (location.search) history.replaceState(null, "", location.pathname + location.hash);

const RESULT_COUNT = 60;
const [grid, status, picture, more, text, file, search, choose] =
  ["grid", "status", "picture", "more", "text", "file", "search", "choose"].map((id) => document.getElementById(id));

let controller = new AbortController();
let queryFile = null;

const getApiUrl = (call, parameters) => `api/${call}?${new URLSearchParams(parameters)}`;

async function callApi(call, parameters, body) {
  const reply = await fetch(getApiUrl(call, parameters), { method: body ? "POST" : "GET", body, signal: controller.signal });
  const content = await reply.json();
  if (!reply.ok) throw new Error(content.error);
  return content;
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createCard({ id, name, score }) {
  return createElement("li", {}, createElement("a", { href: `#${new URLSearchParams({ id })}` },
    createElement("img", { loading: "lazy", src: getApiUrl("thumbnail", { id }), alt: "" }),
    createElement("span", { className: "name", textContent: name ?? `id ${id}` }),
    createElement("span", { className: "score", textContent: score?.toPrecision(3) ?? "" })));
}

function showError(error) {
  if (error.name === "AbortError") return;
  status.textContent = error.message;
  status.className = "error";
}

async function showItems(from) {
  more.hidden = true;
  const page = await callApi("items", { from });
  grid.append(...page.items.map(createCard));
  status.textContent = `${page.total.toLocaleString()} in the index. Click a photo for its neighbors.`;
  more.hidden = page.next === null;
  more.onclick = () => showItems(page.next).catch(showError);
}

async function showResults(description, source, call, parameters, body) {
  if (source) Object.assign(picture, { src: source, hidden: false });
  const { results } = await callApi(call, { ...parameters, k: RESULT_COUNT }, body);
  grid.append(...results.map(createCard));
  status.textContent = `${results.length ? "Most" : "Nothing is"} like ${description}`;
}

async function showNeighbors(id) {
  const { items } = await callApi("items", { from: id, limit: 1 });
  const name = String(items[0]?.id) === id ? items[0].name : `id ${id}`;
  return showResults(name, getApiUrl("thumbnail", { id, side: 640 }), "find_similar", { id });
}

function renderView() {
  const route = new URLSearchParams(location.hash.slice(1));
  controller.abort();
  controller = new AbortController();
  grid.replaceChildren();
  URL.revokeObjectURL(picture.src);
  picture.hidden = more.hidden = true;
  Object.assign(status, { textContent: "Searching…", className: "" });
  text.value = route.get("text") ?? "";
  scrollTo(0, 0);
  if (route.has("id")) return showNeighbors(route.get("id"));
  if (text.value) return showResults(`“${text.value}”`, null, "search_by_text", { text: text.value });
  if (route.has("photo") && queryFile) return showResults(queryFile.name, URL.createObjectURL(queryFile), "search_by_image", {}, queryFile);
  return showItems(0);
}

function navigateTo(parameters) {
  history.pushState(null, "", `#${new URLSearchParams(parameters)}`);
  renderView().catch(showError);
}

function searchByFile(files) {
  if (!files.length) return;
  queryFile = files[0];
  navigateTo({ photo: queryFile.name });
}

search.onsubmit = (event) => {
  event.preventDefault();
  navigateTo({ text: text.value });
};
choose.onclick = () => file.click();
file.onchange = () => {
  searchByFile(file.files);
  file.value = "";
};
picture.onerror = () => { picture.hidden = true; };
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") searchByFile(event.dataTransfer.files);
  });
}
addEventListener("hashchange", () => renderView().catch(showError));

fetch(getApiUrl("items", { limit: 1 })).then((reply) => reply.json()).then((page) => { search.hidden = !page.takes_text; });
renderView().catch(showError);
