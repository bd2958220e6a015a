// The API's types. `npm run check` makes openapi.d.ts from docs/openapi.json.
import type { ComponentChildren } from "preact";
import type { components, paths } from "./openapi.js";

type Method = "get" | "put" | "post" | "patch" | "delete";
type RoutesOf<P extends keyof paths> = {
  [M in Method]: paths[P][M] extends { responses: object } ? `${Uppercase<M>} ${P}` : never;
}[Method];
type Json<R> = R extends { content: { "application/json": infer Body } } ? Body : undefined;
type Success<Operation> = Operation extends { responses: infer All } ? Json<All[keyof All & (200 | 201 | 204)]> : never;

declare global {
  type Api = components["schemas"];
  type Route = { [P in keyof paths]: RoutesOf<P> }[keyof paths];
  type Reply<R extends Route> = R extends `${infer M} ${infer P extends keyof paths}`
    ? Success<paths[P][Lowercase<M> & Method]>
    : never;
  type Markup = ComponentChildren;
  type Query = Record<string, string | number | boolean | null | undefined>;
  /** What a form holds, by its fields' names. */
  // biome-ignore lint/suspicious/noExplicitAny: a field's type decides its value's
  type Values = Record<string, any>;

  interface Field {
    name: string;
    label: string;
    /** An input's type, or `select`, `checks` (of `options`), `list` (with commas) or `lines`. */
    type?: string;
    options?: [value: string, label: string][];
    hint?: string;
    required?: boolean;
    accept?: string;
  }

  /** A title, its cell, and whether that is a number. */
  type Column<Row> = [title: string, cell: (row: Row) => Markup, isNumber?: boolean];

  interface Loading<T> {
    data?: T;
    error?: unknown;
    reload: () => void;
  }

  interface ViewProps {
    query: Record<string, string>;
  }
}
