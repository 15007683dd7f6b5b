// Adds up and compares what agents have spent. A "spending" is `{tokens, cost, unpriced}`. If it is `unpriced`,
// some of the agents have no price, and `cost` covers only the others.

export const NO_SPENDING = { tokens: 0, cost: 0, unpriced: false };

export const addSpending = (a, b) => ({
  tokens: a.tokens + b.tokens,
  cost: a.cost + b.cost,
  unpriced: a.unpriced || b.unpriced,
});

/** Sorts by the known cost, highest first. Tokens decide between equal costs, and so among the unpriced. */
export const costliestFirst = (a, b) => b.cost - a.cost || b.tokens - a.tokens;
