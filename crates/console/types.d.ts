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

  interface Choice {
    value: string;
    label: string;
    note?: string;
  }

  /** What a picker searches. */
  interface Source {
    search: (text: string) => Promise<Choice[]>;
    /** The label of a value that was not picked here, if it differs from the value. */
    describe?: (value: string) => Promise<string>;
  }

  interface Field {
    name: string;
    label: string;
    /** An input's type, or one of those in `parts/input.js` and `lib/fields.js`. */
    type?: string;
    options?: [value: string, label: string][];
    source?: Source;
    /** A picker may also take a name that is not in its list. */
    mayAdd?: boolean;
    hint?: string;
    required?: boolean;
    accept?: string;
    min?: number;
    max?: number;
    /** What an empty number means, where the node has no null for it. */
    empty?: number;
  }

  /** A title, its cell, what it is sorted and filtered by if not the cell's text, and whether it is a figure. */
  type Column<Row> = [
    title: Markup,
    cell: (row: Row) => Markup,
    value?: (row: Row) => string | number | null | undefined,
    isFigure?: boolean,
  ];

  interface Loading<T> {
    data?: T;
    error?: unknown;
    /** When `data` was read. */
    at?: number;
    /** Something has changed, and `data` is being read again. */
    isRefreshing?: boolean;
  }

  interface ViewProps {
    query: Record<string, string>;
  }
}
