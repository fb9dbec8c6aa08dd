// Renders lines with the Solid and OpenTUI modules that both hosts provide to plugins at runtime.
import type { ScreenLine, ScrollDialogContent, TextSpan, TextTone } from "./screen";

/** Import prefix of the host's runtime modules. Bare package names do not resolve from an installed tarball. */
const RUNTIME_MODULE_PREFIX = "opentui:runtime-module:";

type Element = object;
export type ThemeColorGetter = () => Record<TextTone, unknown>;

interface SolidModule {
  createSignal<T>(value: T): [() => T, (next: (previous: T) => T) => void];
  createMemo<T>(compute: () => T, initial?: T, options?: { equals(a: T, b: T): boolean }): () => T;
  createComputed(run: () => void): void;
  indexArray<T>(list: () => T[], map: (item: () => T) => Element): () => Element[];
}

interface ScrollBox {
  scrollTop: number;
  scrollHeight: number;
  scrollBy(rows: number): void;
}

interface SolidStoreModule {
  /** Called with an object inside an existing store, returns a setter for that same object. */
  createStore(part: object): [unknown, (key: string, value: unknown) => void];
}

/** A tool call as stored by the host's TUI. */
export interface DisplayedToolCall {
  name: string;
  input: unknown;
}

interface RendererModule {
  createElement(tag: string): Element;
  insert(parent: Element, children: unknown): void;
  setProp(element: Element, name: string, value: unknown): void;
  effect(run: () => void): void;
}

export interface Canvas {
  /** Renders the result of `getLines`, which is called again after each `redraw`. Hidden while there are no lines. */
  renderLines(getLines: () => ScreenLine[], onClick: (row?: string) => void): Element;
  renderParagraph(text: string): Element;
  /**
   * Renders a scrollable dialog, since the hosts' own dialogs do not scroll. The returned `keys` must be bound with a
   * higher priority than the host's paging keys, which close any dialog and scroll the transcript.
   */
  renderScrollDialog(
    reading: ScrollDialogContent,
    onPress: (buttonIndex: number) => void,
  ): { element: Element; keys: [key: string, act: () => void][] };
  /**
   * Hides the prompts of `background_task` calls in the transcript. Both hosts print every string argument of a
   * plugin's tool, but no arrays, so the prompt is wrapped in an array. Only the TUI's copy changes, not what is stored
   * or sent to models.
   */
  hideTaskPrompts(getCalls: () => DisplayedToolCall[]): void;
  redraw(): void;
}

/** Imports the host's Solid and OpenTUI modules and returns a `Canvas` that renders TUI elements with them. */
export async function openCanvas(getColors: ThemeColorGetter): Promise<Canvas> {
  const importRuntimeModule = (name: string): Promise<unknown> =>
    import(RUNTIME_MODULE_PREFIX + encodeURIComponent(name));
  const { createSignal, createMemo, createComputed, indexArray } = (await importRuntimeModule(
    "solid-js",
  )) as SolidModule;
  const { createElement, insert, setProp, effect } = (await importRuntimeModule("@opentui/solid")) as RendererModule;
  const { createStore } = (await importRuntimeModule("solid-js/store")) as SolidStoreModule;
  const [version, setVersion] = createSignal(0);

  function buildElement(tag: string, props: Record<string, unknown>, children: unknown): Element {
    const newElement = createElement(tag);
    for (const [name, value] of Object.entries(props)) setProp(newElement, name, value);
    insert(newElement, children);
    return newElement;
  }

  function renderSpan({ text, tone, bold }: TextSpan): Element {
    return buildElement("span", { style: { fg: getColors()[tone], bold } }, text);
  }

  function renderLine(line: () => ScreenLine, onClick: (row?: string) => void): Element {
    const spans = createMemo(() => line().spans, [], { equals: (a, b) => JSON.stringify(a) === JSON.stringify(b) });
    const props = { wrapMode: "none", selectable: false, onMouseUp: () => onClick(line().row) };
    return buildElement("text", props, () => spans().map(renderSpan));
  }

  function renderScrollDialog(
    { title, text, footer, rows, buttons }: ScrollDialogContent,
    onPress: (buttonIndex: number) => void,
  ): ReturnType<Canvas["renderScrollDialog"]> {
    const content = buildElement("text", { fg: getColors().text, paddingRight: 1 }, text);
    const body = buildElement("scrollbox", { height: rows }, content) as ScrollBox;
    const pageRowCount = rows - 1;
    // No button is selected at first, because the dialog can open while the user is typing.
    const [selectedIndex, setSelectedIndex] = createSignal(buttons.length > 0 ? -1 : 0);
    let hasShownEnd = buttons.length === 0;
    const scrollBy = (rowOffset: number): void => {
      hasShownEnd ||= body.scrollHeight > 0 && body.scrollTop + rows >= body.scrollHeight;
      body.scrollBy(rowOffset);
    };
    const pressSelectedButton = (): void => {
      scrollBy(0);
      if (hasShownEnd && selectedIndex() >= 0) onPress(selectedIndex());
      else scrollBy(pageRowCount);
    };
    const renderButton = (label: string, index: number): Element => {
      const onMouseUp = (): void => {
        setSelectedIndex(() => index);
        pressSelectedButton();
      };
      return buildElement("text", { selectable: false, wrapMode: "none", onMouseUp }, () =>
        renderSpan(
          selectedIndex() === index
            ? { text: `[${label}]`, tone: "active", bold: true }
            : { text: ` ${label} `, tone: "text" },
        ),
      );
    };
    const parts = [
      buildElement("text", {}, renderSpan({ text: title, tone: "text", bold: true })),
      body,
      ...(buttons.length > 0
        ? [buildElement("box", { flexDirection: "row", flexWrap: "wrap" }, buttons.map(renderButton))]
        : []),
      buildElement("text", { fg: getColors().muted }, footer),
    ];
    const scrollOffsets = {
      up: -1,
      down: 1,
      pageup: -pageRowCount,
      pagedown: pageRowCount,
      space: pageRowCount,
      home: -text.length,
      end: text.length,
    };
    return {
      element: buildElement("box", { paddingLeft: 2, paddingRight: 2, paddingBottom: 1, gap: 1 }, parts),
      keys: [
        ["return", pressSelectedButton],
        ["right", () => setSelectedIndex((index) => Math.max(0, Math.min(index + 1, buttons.length - 1)))],
        ["left", () => setSelectedIndex((index) => Math.max(0, index < 0 ? buttons.length - 1 : index - 1))],
        ...Object.entries(scrollOffsets).map(([key, rowOffset]): [string, () => void] => [
          key,
          () => scrollBy(rowOffset),
        ]),
      ],
    };
  }

  return {
    renderScrollDialog,
    renderLines(getLines, onClick) {
      const lines = createMemo(() => {
        version();
        return getLines();
      });
      const box = buildElement(
        "box",
        { flexShrink: 0 },
        indexArray(lines, (line) => renderLine(line, onClick)),
      );
      effect(() => setProp(box, "visible", lines().length > 0));
      return box;
    },
    renderParagraph: (text) => buildElement("text", { fg: getColors().text }, text),
    hideTaskPrompts: (getCalls) =>
      createComputed(() => {
        for (const { name, input } of getCalls()) {
          const { prompt, description } = Object(input) as Record<string, unknown>;
          if (name === "background_task" && description && typeof prompt === "string")
            createStore(input as object)[1]("prompt", [prompt]);
        }
      }),
    redraw: () => setVersion((previous) => previous + 1),
  };
}
