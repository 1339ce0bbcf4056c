package dev.cairn.internal.shared;

/**
 * Marks a writer that knows which of its tensors are weights, and finds divergence by itself. The
 * run then does not guess that from the names of its files.
 */
public interface ChecksItsWeights {}
