const MAX_FILE_NAME_BYTES = 200;

/** Returns the reason why `name` is not a portable file name, or undefined if it is one. */
export function getFileNameProblem(name: string): string | undefined {
  if (name === "") return "it is empty";
  if (/[\\/:*?"<>|\p{Cc}\p{Cf}]/u.test(name)) return 'it holds one of / \\ : * ? " < > | or a control character';
  if (/^[.\s]|[.\s]$/.test(name)) return "it starts or ends with a dot or a blank";
  if (/^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i.test(name)) return "Windows reserves it";
  if (new TextEncoder().encode(name).length > MAX_FILE_NAME_BYTES) return "it is too long";
  return undefined;
}
