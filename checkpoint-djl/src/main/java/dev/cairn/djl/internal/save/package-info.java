/** Writes the training state to a run, on a schedule, from the live tensors or from a snapshot. */
@NullMarked
package dev.cairn.djl.internal.save;

import org.jspecify.annotations.NullMarked;
