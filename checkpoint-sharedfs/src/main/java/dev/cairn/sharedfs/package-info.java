/** Checkpoints in a directory of any {@link java.nio.file.FileSystem}. */
@NullMarked
package dev.cairn.sharedfs;

import org.jspecify.annotations.NullMarked;
