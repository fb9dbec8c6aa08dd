/** Replaces the `{{name}}` tags in a built-in prompt with `values`. Tags inside a value are not expanded. */
export function renderBuiltInPrompt(template: string, values: Record<string, string>): string {
  return template.trim().replace(/\{\{(\w+)\}\}/g, (tag, name: string) => values[name] ?? tag);
}
