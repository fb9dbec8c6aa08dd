// `opun runs prune`

import { formatCount } from "../../base/text";
import { UserError } from "../../base/user-error";
import {
  formatByteCount,
  formatDiskUsage,
  measureDiskUsage,
  measureProjectDiskUsage,
} from "../../operations/disk-usage";
import { planPruning, pruneJobs } from "../../operations/prune";
import { openCurrentProject } from "../arguments/select-job";
import { promptConfirm } from "../terminal/prompts";
import { formatTable, isInteractive, type JsonOption, printJson, printStdout } from "../terminal/terminal";

interface PruneOptions extends JsonOption {
  olderThan: number;
  all?: boolean;
  force?: boolean;
  dryRun?: boolean;
}

const DAY_MS = 86_400_000;

/**
 * Implements `opun runs prune`: deletes jobs that ended more than `olderThan` days ago, and prints which were deleted
 * and kept.
 */
export async function pruneRuns({ olderThan, all, force, dryRun, json }: PruneOptions): Promise<void> {
  const app = await openCurrentProject();
  const plan = await planPruning(app, all ? Infinity : Date.now() - olderThan * DAY_MS, force);
  const { expiredIds, keptJobs } = plan;
  const message = `Delete the journals and stored outputs of ${formatCount(expiredIds.length, "run")}?`;
  if (
    !dryRun &&
    !force &&
    expiredIds.length > 0 &&
    isInteractive() &&
    !(await promptConfirm({ message, nonInteractiveError: "" }))
  )
    throw new UserError("Nothing was deleted.");
  const { removedIds, patchFiles } = dryRun ? { removedIds: expiredIds, patchFiles: [] } : await pruneJobs(app, plan);
  const sizes = dryRun ? removedIds.map((id) => measureDiskUsage(app.store.getJobDirectory(id))) : [];
  const disk = dryRun && {
    ...measureProjectDiskUsage(app.directories),
    outputs: sizes.reduce((sum, size) => sum + size, 0),
  };
  if (json)
    return printJson({
      dryRun: Boolean(dryRun),
      removed: removedIds,
      kept: keptJobs,
      ...(disk && { disk }),
      ...(patchFiles.length > 0 && { patches: patchFiles }),
    });
  const ageLabel = all ? "" : ` that ended over ${formatCount(olderThan, "day")} ago`;
  printStdout(`${dryRun ? "Would delete" : "Deleted"} ${formatCount(removedIds.length, "run")}${ageLabel}.`);
  if (dryRun && removedIds.length > 0)
    printStdout(
      formatTable(
        removedIds.map((id, index) => [id, formatByteCount(sizes[index] ?? 0), app.store.readSummary(id)?.title ?? ""]),
        "  ",
      ),
    );
  if (disk)
    printStdout(`Their outputs take ${formatByteCount(disk.outputs)}. The project has ${formatDiskUsage(disk)}.`);
  const keptRows = keptJobs.map(({ id, why: reason }) => [id, reason]);
  if (keptJobs.length > 0) printStdout(`Kept, unless you add --force:\n${formatTable(keptRows, "  ")}`);
  if (patchFiles.length > 0)
    printStdout(['Their unmerged work is saved as patches, for "git apply":', ...patchFiles].join("\n  "));
}
