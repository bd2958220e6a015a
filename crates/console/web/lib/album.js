// Matches imported photos to people. Ambiguous photos are skipped, since a wrong match would let the wrong person in.

/** @typedef {{name: string, webkitRelativePath: string}} Named */

/** @param {string} name */
const stem = (name) => name.replace(/\.[^.]*$/, "");

/**
 * A row's photos are those that its column names, or else those named `ID`, named `ID_anything` or in a folder `ID`.
 * @template {Named} F @param {F[]} files @param {Pick<Api["ImportRow"], "id" | "photo_files">[]} rows
 */
export function photosByRow(files, rows) {
  const ids = new Set(rows.map((row) => row.id));
  /** @type {Map<string, F[]>} */
  const index = new Map();
  /** @param {string} key @param {F} file */
  const put = (key, file) => index.set(key, [...(index.get(key) ?? []), file]);
  /** @param {F} file */
  const folderOf = (file) => file.webkitRelativePath.split("/").at(-2) ?? "";
  const photos = files.filter(({ name }) => /^[^.].*\.(jpe?g|png|webp|hei[cf]|bmp)$/i.test(name));
  for (const file of photos) {
    for (const name of [file.name, stem(file.name)]) put(`file ${name.toLowerCase()}`, file);
  }
  for (const file of photos) {
    const parts = stem(file.name).split("_");
    const named = parts.map((_, cut) => parts.slice(0, parts.length - cut).join("_")).find((id) => ids.has(id));
    const folder = ids.has(folderOf(file)) ? folderOf(file) : undefined;
    // As in 7/1.jpg and 8/1.jpg, where 1 is the photo's number, not a person's id.
    const isCount = () =>
      index.get(`file ${file.name.toLowerCase()}`)?.some((it) => it !== file && ids.has(folderOf(it)));
    const owner = folder && named && folder !== named && !isCount() ? undefined : (folder ?? named);
    if (owner) put(`id ${owner}`, file);
  }
  /** @param {string} written */
  const only = (written) => {
    const path = `/${written.replaceAll("\\", "/").toLowerCase()}`;
    const fits = (index.get(`file ${path.split("/").at(-1)}`) ?? []).filter((file) => {
      const whole = `/${file.webkitRelativePath || file.name}`.toLowerCase();
      return whole.endsWith(path) || stem(whole).endsWith(path);
    });
    return fits.length === 1 ? fits : [];
  };
  return rows.map((row) =>
    row.photo_files.length ? row.photo_files.flatMap(only) : (index.get(`id ${row.id}`) ?? []),
  );
}
