/**
 * Saves and resumes DJL training, bit for bit. Start at {@link dev.cairn.djl.DjlCheckpointer}, or
 * at {@link dev.cairn.djl.Weights} to load weights alone.
 */
@NullMarked
package dev.cairn.djl;

import org.jspecify.annotations.NullMarked;
