import { closeSync, fchmodSync, fstatSync, openSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { getErrorMessage, UserError } from "../../base/user-error";
import { JobStore } from "../../store/job-store";
import { renderReportPage } from "../../views/report/page";
import { readReportData } from "../../views/report/report-data";
import { selectJobOrTask } from "../arguments/select-job";
import { getCurrentDirectories, printStdout } from "../terminal/terminal";

/**
 * Implements `opun runs report`: writes a job's HTML report to `output` (`-` for stdout). The default is the job's
 * directory, where the file is not committed and is deleted by pruning.
 */
export async function writeRunReport(id: string | undefined, { output }: { output?: string }): Promise<void> {
  const store = await JobStore.open(getCurrentDirectories().data);
  const { job } = await selectJobOrTask(store, id);
  const html = renderReportPage(readReportData(store, job.id, process.env, Date.now()));
  if (output === "-") return void process.stdout.write(html);
  const file = resolve(output ?? join(store.getJobDirectory(job.id), "report.html"));
  try {
    writeOwnerOnlyFile(file, html);
  } catch (error) {
    throw new UserError(
      `The report cannot be written to ${file} (${getErrorMessage(error)}). Name another file with -o.`,
    );
  }
  printStdout(file);
}

function writeOwnerOnlyFile(file: string, text: string): void {
  const descriptor = openSync(file, "w", 0o600);
  try {
    // The mode passed to `openSync` does not apply to an existing file.
    if (fstatSync(descriptor).isFile()) fchmodSync(descriptor, 0o600);
    writeFileSync(descriptor, text);
  } finally {
    closeSync(descriptor);
  }
}
