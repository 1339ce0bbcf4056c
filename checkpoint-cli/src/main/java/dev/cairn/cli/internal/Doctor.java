package dev.cairn.cli.internal;

import dev.cairn.Finding;
import dev.cairn.StorageManager;
import java.io.IOException;
import java.util.List;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(
    name = "doctor",
    description =
        "Tries the store for real, and says which guarantees hold there. It writes and removes 64 MiB.",
    footer = "  cairn doctor /mnt/shared/checkpoints")
final class Doctor extends Subcommand {
  @Parameters(index = "0", paramLabel = "STORE", description = STORE)
  private String store = "";

  @Override
  public Integer call() throws IOException {
    try (StorageManager storage = openOrCreate(store)) {
      List<Finding> findings = storage.diagnose();
      terminal().table(findings.stream().map(Doctor::row).toList());
      if (!findings.stream().allMatch(Finding::passed)) {
        throw new IOException("Not every guarantee holds in " + storage);
      }
    }
    return 0;
  }

  private static List<String> row(Finding finding) {
    return List.of(
        !finding.passed() ? "FAILED" : finding.subject().equals("warning") ? "note" : "ok",
        finding.subject(),
        finding.detail());
  }
}
