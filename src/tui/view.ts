// Connects the TUI's panels and dialogs to a host's screen. Dialogs load on first use to keep the host's start-up fast.

import { stripControlCharacters } from "../base/text";
import { getErrorMessage } from "../base/user-error";
import type { ViewFactory } from "../hosts/screen";
import { flattenRows } from "../views/job-tree";
import { MENU_TITLE, SLASH_COMMAND_NAME } from "./notifications";
import { renderBadgeLines, renderSidebarLines } from "./panels";
import { SessionTreeCache } from "./sessions";

/** Mounts the sidebar, the badge and the `/tasks` command on `screen`. Returns a clean-up function. */
export const openView: ViewFactory = (screen) => {
  const showErrorToast = (error: unknown): void =>
    screen.showToast({ title: "opun", message: stripControlCharacters(getErrorMessage(error)), variant: "error" });
  // Between two dialogs of one menu, the host reports no open dialog.
  let openMenuCount = 0;
  const openMenu = async (rowKey?: string): Promise<void> => {
    const session = screen.getCurrentSession();
    openMenuCount++;
    try {
      const { showMenu } = await import("./menu");
      await showMenu(screen, session === undefined ? undefined : sessionTrees.getTree(session), rowKey);
    } finally {
      openMenuCount--;
    }
  };
  /** The ids of the tasks whose approval has opened by itself, which happens once. */
  const shownApprovalIds = new Set<string | undefined>();
  const sessionTrees = new SessionTreeCache(screen, ({ rows, session }) => {
    const row = flattenRows(rows).find(({ waitsFor, id }) => waitsFor === "approval" && !shownApprovalIds.has(id));
    if (!row || openMenuCount > 0 || screen.isDialogOpen()) return false;
    if (screen.getSessionLocation(screen.getCurrentSession()).session !== session) return false;
    shownApprovalIds.add(row.id);
    openMenu(row.key).catch(showErrorToast);
    return true;
  });
  screen.mount(
    {
      renderSidebar: (session, width) =>
        renderSidebarLines(sessionTrees.getTree(session), width, screen.getSize().height),
      renderBadge: (session) => renderBadgeLines(sessionTrees.getTree(session).rows),
      onClick: (rowKey) => void openMenu(rowKey).catch(showErrorToast),
    },
    [{ id: "opun.tasks", title: MENU_TITLE, slash: SLASH_COMMAND_NAME, run: () => openMenu().catch(showErrorToast) }],
  );
  if (!screen.hasServerToasts)
    import("./settings").then(({ showConfigProblemsToast }) => showConfigProblemsToast(screen)).catch(showErrorToast);
  return () => sessionTrees.close();
};
