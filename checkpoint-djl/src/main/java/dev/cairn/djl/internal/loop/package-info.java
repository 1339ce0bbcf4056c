/**
 * Drives training: resumes it, hands out its batches, and has the ranks agree when to save or stop.
 */
@NullMarked
package dev.cairn.djl.internal.loop;

import org.jspecify.annotations.NullMarked;
