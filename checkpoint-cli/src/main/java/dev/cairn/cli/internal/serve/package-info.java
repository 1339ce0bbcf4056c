/** The child process that holds a run open for the Python client. */
@NullMarked
package dev.cairn.cli.internal.serve;

import org.jspecify.annotations.NullMarked;
