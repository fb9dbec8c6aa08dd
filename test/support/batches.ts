// Reads the message of a batch, and writes its reply, as a model would.

/** Returns the text of each item in a batch's message. Empty for any other message. */
export function listBatchItems(message: string): string[] {
  return [...message.matchAll(/^<item n="\d+"[^>]*>(.*?)<\/item>$/gms)].map(([, text]) => text);
}

/** An undefined entry of `answers` is left out. `claims` has the files that each item reports. */
export function formatBatchReply(answers: (string | undefined)[], claims: (string | undefined)[] = []): string {
  const formatAnswer = (answer: string, index: number) =>
    `<answer n="${index + 1}"${claims[index] ? ` files="${claims[index]}"` : ""}>${answer}</answer>`;
  return answers.flatMap((answer, index) => (answer === undefined ? [] : formatAnswer(answer, index))).join("\n");
}

/** Whether a batch's message asks for the answers in the same reply as the last edits. */
export function acceptsAnswersWithEdits(message: string): boolean {
  return message.includes("write the answers in the same reply");
}
