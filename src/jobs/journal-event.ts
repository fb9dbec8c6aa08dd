// Converts an event to the form that the journal holds.
import type { JobEvent } from "../engine/job";
import type { RunHeader } from "../engine/run";
import type { OutputWriter } from "../store/output-writer";
import { toJournalData } from "../store/result-data";
import type { SecretMasker } from "./secret-masker";

const MAX_COMMAND_LENGTH = 4000;

/**
 * Returns `event` with credentials masked, and with outputs that are long or contain a credential stored in files.
 * Throws if an output cannot be written.
 */
export function toJournalEvent(event: JobEvent, outputs: OutputWriter, secrets: SecretMasker): JobEvent {
  return secrets.maskFreeText(storeEventOutputs(event, outputs, secrets));
}

function storeEventOutputs(event: JobEvent, outputs: OutputWriter, secrets: SecretMasker): JobEvent {
  switch (event.type) {
    case "task.queued": {
      const { text, stored } = outputs.toJournalOutput({ text: secrets.mask(event.prompt) });
      return { ...event, prompt: text, storedPrompt: stored };
    }
    case "task.ran":
      return {
        ...event,
        command: secrets.maskAndTruncate(event.command, truncateCommand),
        printed: outputs.toJournalOutput(event.printed),
        check: event.check && { ...event.check, report: outputs.toJournalOutput(event.check.report) },
      };
    case "task.verified":
      return { ...event, check: outputs.toJournalOutput(event.check) };
    case "task.ended":
    case "job.ended":
      return { ...event, outcome: { ...event.outcome, ...outputs.toJournalOutput(event.outcome) } };
    case "step.answered":
    case "step.merging":
    case "step.ended": {
      const { result } = event;
      if (!result) return event;
      return { ...event, result: { ...result, ...outputs.toJournalOutput(result), ...toJournalData(outputs, result) } };
    }
    case "run.started":
      return { ...event, ...maskRunArguments(event, outputs, secrets) };
    default:
      return event;
  }
}

/**
 * Masks the run's `source` and `variables`. A resume needs the raw values, so they are stored in a file if anything was
 * masked.
 */
function maskRunArguments(
  { source, variables }: RunHeader,
  outputs: OutputWriter,
  secrets: SecretMasker,
): Partial<RunHeader> {
  const maskedArguments = {
    source: "steps" in source ? { steps: secrets.maskFreeText({ data: source.steps }).data } : source,
    variables: secrets.maskVariables(variables),
  };
  if (JSON.stringify(maskedArguments) === JSON.stringify({ source, variables })) return {};
  // A workflow file's path stays in the journal only, where it is relocated if the project moves.
  const rawArguments = { ...("steps" in source && { source }), variables };
  return { ...maskedArguments, storedGiven: outputs.storeAsFile(JSON.stringify(rawArguments)) };
}

/** A value that is substituted into a command can be megabytes long. */
function truncateCommand(command: string): string {
  return command.length > MAX_COMMAND_LENGTH ? `${command.slice(0, MAX_COMMAND_LENGTH)}…` : command;
}
