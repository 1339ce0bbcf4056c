/**
 * A run's saves, from the call to the commit: what waits, what is replaced and what is tried again.
 */
@NullMarked
package dev.cairn.internal.save;

import org.jspecify.annotations.NullMarked;
