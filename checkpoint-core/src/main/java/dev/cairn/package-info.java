/**
 * Stores and restores training checkpoints. Start at {@link dev.cairn.StorageManager} for a set of
 * checkpoints by id, and at {@link dev.cairn.Run} for one job's series of them.
 */
@NullMarked
package dev.cairn;

import org.jspecify.annotations.NullMarked;
