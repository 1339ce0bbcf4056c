package dev.cairn.azure;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The SDK's default chain, held to the command {@code az}, which here is a script. */
@Tag("large")
class TokenTest {
  public static void main(String[] args) {
    try (StorageManager storage = StorageManager.open(args[0])) {
      storage.list();
    } catch (IOException e) {
      System.out.println(e.getMessage());
    }
  }

  @Test
  void aTokenThatCannotBeHadIsAskedForAgain(@TempDir Path home) throws IOException {
    Path az =
        Files.writeString(
            home.resolve("az"),
            """
            #!/bin/sh
            if mkdir "$HOME/asked"; then echo "Service Unavailable"; exit 1; fi 2>/dev/null
            echo '{"accessToken": "token", "expires_on": 4102444800, "expiresOn": "2100-01-01 00:00:00.000000"}'
            """);
    assertThat(az.toFile().setExecutable(true)).isTrue();
    List<String> alone =
        List.of(
            "env",
            "-i",
            "HOME=" + home,
            "PATH=" + home + ":/usr/bin:/bin",
            "AZURE_TOKEN_CREDENTIALS=AzureCliCredential");
    String store =
        "az://bucket?attempts=2&endpoint=https://127.0.0.1:" + Child.freePort() + "/cairn";

    assertThat(Child.run(Child.under(alone, Child.java(TokenTest.class, List.of(), store))))
        .as("the second try has a token, and gets as far as the port")
        .contains("no answer from https://127.0.0.1");
    assertThat(home.resolve("asked")).exists();
  }
}
