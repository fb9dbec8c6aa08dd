// The functions that `uses` can name. Planning loads this file, so a function imports a large implementation lazily.

import { combineBranches, reportBacklog } from "./backlog/merge-order";
import { readBacklog } from "./backlog/read-backlog";
import { getNextStackItem, recordStackItem, stackBacklog } from "./backlog/stacks";
import { findFollowUpTarget } from "./follow-up/find-target";
import { finishFollowUpRound } from "./follow-up/finish-round";
import { readCommits } from "./follow-up/read-commits";
import { readFollowUpWork } from "./follow-up/read-work";
import { listFiles } from "./list-files";
import { forecastMigration } from "./migration/forecast-migration";
import { grepFiles } from "./migration/grep-files";
import { reportMigration } from "./migration/report-migration";
import { applyScript, tryScript } from "./migration/script-steps";
import { undoBreakingFiles } from "./migration/undo-breaking-files";
import { findBase } from "./pull-requests/find-base";
import { openPullRequest } from "./pull-requests/open-pull-request";
import { readTask } from "./pull-requests/read-task";
import { readFiles } from "./read-files";
import { reportBuild } from "./report-build";
import { proveFindings } from "./review/prove-findings";
import { rankFindings } from "./review/rank-findings";
import { readChange } from "./review/read-change";
import { runTests } from "./run-tests";
import type { StepFunction } from "./step-function";

export const STEP_FUNCTIONS: StepFunction[] = [
  // One per line, sorted by name.
  applyScript,
  combineBranches,
  findBase,
  findFollowUpTarget,
  finishFollowUpRound,
  forecastMigration,
  getNextStackItem,
  grepFiles,
  listFiles,
  openPullRequest,
  proveFindings,
  rankFindings,
  readBacklog,
  readChange,
  readCommits,
  readFiles,
  readFollowUpWork,
  readTask,
  recordStackItem,
  reportBacklog,
  reportBuild,
  reportMigration,
  runTests,
  stackBacklog,
  tryScript,
  undoBreakingFiles,
];
