/** Threads, signals, and the shapes of work that can fail with an I/O error. */
@NullMarked
package dev.cairn.internal.task;

import org.jspecify.annotations.NullMarked;
