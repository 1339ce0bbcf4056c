/**
 * Takes a save's files over from another process, for the command and the Python client. It is no
 * API.
 */
@NullMarked
package dev.cairn.internal.handover;

import org.jspecify.annotations.NullMarked;
