// Gives each table to DataTables. In a notebook the kernel finds the rows of a page; a report holds them all.

const PAGE_LENGTHS = [25, 100];
const OPENS = ". Choose one to open it.";

// Cells are ranked by their values, and an unknown one comes last either way.
const byRank = (sign) => (a, b) => (a && b ? sign * (a - b) : !a - !b);

function countRows(start, end, total, found) {
  const [first, last, count, all] = [start, end, found, total].map((number) => number.toLocaleString("en"));
  const rows = found > end - start + 1 ? `Rows ${first}-${last} of ${count}` : `${count} row${found === 1 ? "" : "s"}`;
  return found < total ? `${rows} found among ${all}` : rows;
}

// DataTables takes the rows of the plain table as its data, so that they are formatted in one place.
function makeGrid(holder, DataTable, send) {
  const { table, order, search, start, limit, found } = JSON.parse(holder.dataset.grid);
  const [caption, plain, footer] = holder.children;
  const headings = [...plain.querySelectorAll("th")];
  const names = headings.map((heading) => heading.dataset.column);
  const rows = [...plain.querySelectorAll("tbody tr")];
  rows.forEach((row) => row.remove());
  const columns = headings.map(({ className }, place) => ({
    type: "rank",
    orderSequence: className ? ["desc", "asc", ""] : ["asc", "desc", ""],
    data: (row) => row.cells[place],
    render: (cell, use) => (use === "display" ? cell.innerHTML : use === "filter" ? cell.textContent : +cell.dataset.rank),
    createdCell: (cell, _value, row) => (cell.className = row.cells[place].className),
  }));
  // A page that the kernel has sent is drawn at once. Any other is asked for, and comes through `showPage`.
  function ask(request, answer) {
    if (holder.arrived) return answer(holder.arrived);
    const order = request.order.map(({ column, dir }) => [names[column], dir]);
    const { start, length: limit } = request;
    send({ do: "table", table, order, search: request.search.value, page: start / limit, limit });
  }
  const tools = send || found > limit;
  holder.arrived = send && pageOf(holder, rows);
  holder.replaceChildren(plain.firstChild);
  holder.grid = new DataTable(holder.firstChild, {
    ...(send ? { serverSide: true, ajax: ask, search: { search } } : { data: rows }),
    columns,
    autoWidth: false,
    order: order.filter(([name]) => names.includes(name)).map(([name, way]) => [names.indexOf(name), way]),
    displayStart: start,
    pageLength: limit,
    lengthMenu: [limit, ...PAGE_LENGTHS.filter((length) => length > limit)],
    layout: {
      topStart: caption,
      topEnd: tools ? { search: { text: "", placeholder: "Search" } } : null,
      bottomStart: tools ? "info" : null,
      bottomEnd: [{ pageLength: { text: "_MENU_" } }, { paging: { firstLast: false, buttons: 5 } }, ...(send ? [footer] : [])],
    },
    language: { emptyTable: "", zeroRecords: "" },
    createdRow(row, source) {
      for (const { name, value } of source.attributes) if (name !== "hidden") row.setAttribute(name, value);
    },
    infoCallback: (_settings, ...numbers) => countRows(...numbers) + (holder.querySelector("tr[data-send]") ? OPENS : ""),
    drawCallback() {
      const { pages, length } = this.api().page.info();
      holder.classList.toggle("gk-one-page", pages < 2 && !PAGE_LENGTHS.includes(length));
    },
  });
  const box = holder.querySelector("input");
  box?.setAttribute("aria-label", "Search the table");
  // DataTables would wait 400 ms, and a click on a heading in that time would wipe what was typed.
  box?.addEventListener("input", () => holder.grid.search(box.value).draw());
  holder.querySelector("select").setAttribute("aria-label", "Rows on a page");
  holder.arrived = null;
}

function pageOf(plain, data) {
  const { found, total } = JSON.parse(plain.dataset.grid);
  return { data, recordsFiltered: found, recordsTotal: total };
}

// The order and the search stay as the reader has them, since the kernel may be a step behind.
function showPage(holder, plain) {
  const { start, limit } = JSON.parse(plain.dataset.grid);
  holder.arrived = pageOf(plain, [...plain.querySelectorAll("tbody tr")]);
  holder.grid.page.len(limit).page(start / limit).draw(false);
  holder.arrived = null;
}

function drawTables(root, DataTable, send) {
  DataTable.type("rank", "order", { asc: byRank(1), desc: byRank(-1) });
  for (const holder of root.querySelectorAll("[data-grid]")) if (!holder.grid) makeGrid(holder, DataTable, send);
}
