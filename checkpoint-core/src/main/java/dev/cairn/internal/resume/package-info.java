/** Finds the checkpoint that a run goes on from, in its stores and on all of its ranks. */
@NullMarked
package dev.cairn.internal.resume;

import org.jspecify.annotations.NullMarked;
