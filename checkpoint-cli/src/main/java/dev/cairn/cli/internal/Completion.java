package dev.cairn.cli.internal;

import static java.util.Objects.requireNonNull;

import org.jspecify.annotations.Nullable;
import picocli.AutoComplete;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Spec;

@Command(
    name = "completion",
    description = "Prints a completion script for bash and zsh.",
    footer = "  source <(cairn completion)")
final class Completion extends Subcommand {
  @Spec private @Nullable CommandSpec command;

  @Override
  public Integer call() {
    AutoComplete.bash("cairn", requireNonNull(command).root().commandLine())
        .lines()
        .forEach(terminal().out()::println);
    return 0;
  }
}
