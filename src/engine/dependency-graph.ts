// The dependency graph of a workflow. Steps are identified by their index in the file.

/** Bounds the edge count: two consecutive groups of m and n parallel steps produce m × n edges. */
export const MAX_DEPENDENCIES = 1_000_000;

export interface StepOrdering {
  dependsOn: number[];
  /** The indexes of the steps whose results this step reads. */
  uses: number[];
  parallel: boolean;
}

/**
 * Returns, for each step, the indexes of the steps that it depends on, or undefined if there are more than
 * `MAX_DEPENDENCIES` edges. Without `depends_on`, a step depends on the previous group of parallel steps, and a
 * `parallel` step joins that group.
 */
export function buildDependencyGraph(steps: StepOrdering[], allParallel: boolean): number[][] | undefined {
  const dependencies: number[][] = [];
  let group: number[] = [];
  let groupDependencies: number[] = [];
  let edgeCount = 0;
  for (const [index, { dependsOn, uses, parallel }] of steps.entries()) {
    const implicitDependencies = parallel ? groupDependencies : group;
    const predecessors = dependsOn.length > 0 || allParallel ? dependsOn : implicitDependencies;
    edgeCount += predecessors.length + uses.length;
    if (edgeCount > MAX_DEPENDENCIES) return undefined;
    dependencies.push([...new Set([...predecessors, ...uses])]);
    if (parallel && index > 0) group.push(index);
    else [group, groupDependencies] = [[index], predecessors];
  }
  return dependencies;
}

/** Returns, for each step index, the indexes of the steps that depend on it. */
export function invertDependencyGraph(dependencies: number[][]): number[][] {
  const dependents = dependencies.map((): number[] => []);
  for (const [index, stepDependencies] of dependencies.entries())
    for (const dependency of stepDependencies) dependents[dependency]?.push(index);
  return dependents;
}

/**
 * Maps each step index to its longest distance from a step without dependencies. Steps in or downstream of a cycle are
 * omitted.
 */
export function computeStepDepths(dependencies: number[][]): Map<number, number> {
  const dependents = invertDependencyGraph(dependencies);
  const unmetCounts = dependencies.map((stepDependencies) => stepDependencies.length);
  const depths = new Map(
    dependencies.flatMap((stepDependencies, index): [number, number][] =>
      stepDependencies.length === 0 ? [[index, 0]] : [],
    ),
  );
  for (const [index, depth] of depths) {
    for (const dependent of dependents[index] ?? []) {
      unmetCounts[dependent] = (unmetCounts[dependent] ?? 0) - 1;
      if (unmetCounts[dependent] === 0) depths.set(dependent, depth + 1);
    }
  }
  return depths;
}

/**
 * Returns disjoint dependency cycles as lists of step indexes. In a cycle, each step depends on the next, and the last
 * on the first.
 */
export function findDependencyCycles(dependencies: number[][]): number[][] {
  const acyclicDepths = computeStepDepths(dependencies);
  const visited = new Set(acyclicDepths.keys());
  const cycles: number[][] = [];
  for (const start of dependencies.keys()) {
    const path: number[] = [];
    let step: number | undefined = start;
    while (step !== undefined && !visited.has(step)) {
      visited.add(step);
      path.push(step);
      step = dependencies[step]?.find((dependency) => !acyclicDepths.has(dependency));
    }
    if (step !== undefined && path.includes(step)) cycles.push(path.slice(path.indexOf(step)));
  }
  return cycles;
}
